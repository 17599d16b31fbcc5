// One thread's buffers, and the checks on them.
//
// A download waits for the work in front of it, and so would hide a missing wait or an early reuse.
// Instead, a buffer's last use is a copy on the device into the witness, a buffer that is only
// downloaded when the round has finished.
#ifndef BENCH_STRESS_MEMORY_H_
#define BENCH_STRESS_MEMORY_H_

#include "bench/stress/graph.h"

typedef struct stress_check stress_check;
typedef struct stress_grave stress_grave;

typedef struct stress_memory {
  stress_graph *graph;
  stress_buffer **buffers;  // The `live` ones come first, and then those that died in this round.
  size_t live, count;
  uint64_t made;
  stress_buffer witness;
  uint8_t *witnessed;  // Where the witness is downloaded to.
  uint64_t witness_used;
  uint64_t room;  // Of the witness, beyond what is kept for the live buffers.
  stress_check *checks;
  size_t check_count;
  stress_grave *graves;
  size_t grave_count;
} stress_memory;

void stress_memory_open(stress_graph *graph, stress_memory *out_memory);
void stress_memory_close(stress_memory *memory);

// A live buffer, for the caller to allocate. It is smaller than asked when the round has no room,
// and comes from the device's pool when it would break the quota of the source that was asked for.
stress_buffer *stress_buffer_new(stress_memory *memory, stress_source source, uint64_t size,
                                 size_t queue);

// Takes the buffer from the live ones, before the caller frees or releases it.
void stress_buffer_retire(stress_memory *memory, stress_buffer *buffer);

// Counts a reuse if the buffer has an address by now, and that is one of a retired buffer whose
// last use is still not signalled. It sees no temporaries and no other thread's buffers.
void stress_note_reuse(stress_memory *memory, const stress_buffer *buffer);

// Each adds a command to the open node whose bytes will be compared with the model. Room is kept
// for the last look at each buffer; any other look is left out if there is none.
void stress_witness(stress_memory *memory, stress_buffer *buffer, bool last);
void stress_check_download(stress_memory *memory, stress_place source, uint64_t size);
void stress_check_download_rows(stress_memory *memory, stress_place source, const tl_rows *rows);

// Compares the downloads of nodes that have been waited for.
void stress_compare_downloads(stress_memory *memory, stress_nodes nodes);

// Waits for every node, and compares every buffer that was live in the round. It takes two nodes.
void stress_memory_end_round(stress_memory *memory);

#endif  // BENCH_STRESS_MEMORY_H_
