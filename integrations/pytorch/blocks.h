// The live allocations, by address. It takes no lock of its own.
#ifndef INTEGRATIONS_PYTORCH_BLOCKS_H_
#define INTEGRATIONS_PYTORCH_BLOCKS_H_

#include "tideline/tideline.h"

typedef struct torch_block {
  struct torch_block *next;  // In its bucket.
  uint64_t address;
  size_t size;
  tl_buffer *buffer;          // Its own, or else that of its piece's segment.
  struct torch_piece *piece;  // If it comes from a graph pool.
  int device;
  tl_queue *owner;      // NULL once its stream has been forgotten.
  tl_queue **recorded;  // The other queues whose work the free waits for.
  size_t recorded_count;
} torch_block;

// A chained hash table that does not own its blocks. All zero is empty.
typedef struct torch_blocks {
  torch_block **buckets;
  size_t bucket_count;  // Zero or a power of two.
  size_t count;
} torch_blocks;

// False if the host is out of memory.
bool torch_blocks_add(torch_blocks *blocks, torch_block *block);

// Removes the block that starts at `address`, or gives NULL.
torch_block *torch_blocks_remove(torch_blocks *blocks, uintptr_t address);

// The block that holds `address`, or NULL. PyTorch passes a block's start, which is one lookup. Any
// other address comes from a tensor that borrows memory, and needs a linear search.
torch_block *torch_blocks_find(const torch_blocks *blocks, uintptr_t address);

// The block after `block` in no useful order, or with NULL the first.
torch_block *torch_blocks_next(const torch_blocks *blocks, const torch_block *block);

#endif  // INTEGRATIONS_PYTORCH_BLOCKS_H_
