// The memory of PyTorch's CUDA graphs. The library keeps what a capture allocates for as long as
// its graph lives, and never reuses it. So a graph pool takes large segments, and deals out pieces,
// which are reused on their own stream: within a graph, and by other graphs that share the pool.
#ifndef INTEGRATIONS_PYTORCH_GRAPH_POOLS_H_
#define INTEGRATIONS_PYTORCH_GRAPH_POOLS_H_

#include "integrations/pytorch/allocator.h"
#include "integrations/pytorch/blocks.h"

typedef struct torch_piece torch_piece;

// Takes over a segment that has no further use. It is called with the graph pools locked.
typedef void (*torch_drop_segment)(int device, tl_buffer *segment);

// Gives the block a piece, a buffer and an address, if a graph pool wants the stream's allocs.
tl_status torch_graph_alloc(void *stream, tl_pool *source, torch_block *block,
                            torch_drop_segment drop);

// A piece that other streams have used is not reused before the end of a capture.
void torch_graph_free(torch_piece *piece, bool used_elsewhere, torch_drop_segment drop);

void torch_graph_release(int device, tl_torch_graph_pool id, torch_drop_segment drop);
bool torch_graph_pools_exist(void);

#endif  // INTEGRATIONS_PYTORCH_GRAPH_POOLS_H_
