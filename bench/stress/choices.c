#include "bench/stress/choices.h"

enum { MOST_ROWS = 24 };  // Of a pitched transfer.

// Mostly its own, because other threads' waits on a shared queue can stand in for a missing one.
size_t stress_pick_queue(stress_graph *graph) {
  const bool own = !stress_one_in(graph, graph->brisk ? 16 : 2);
  return stress_below(graph, own ? STRESS_OWN_QUEUES : STRESS_QUEUES);
}

size_t stress_pick_other_queue(stress_graph *graph, size_t queue) {
  size_t other = queue;
  while (other == queue) other = stress_pick_queue(graph);
  return other;
}

uint64_t stress_pick_size(stress_graph *graph) {
  if (stress_one_in(graph, 16)) return 0;
  if (stress_one_in(graph, 256)) return stress_below(graph, STRESS_LARGEST_BUFFER);
  return 1 + stress_below(graph, UINT64_C(256) << stress_below(graph, 9));
}

uint64_t stress_pick_length(stress_graph *graph, uint64_t limit) {
  if (stress_one_in(graph, 16)) return 0;
  return stress_one_in(graph, 4) ? limit : stress_below(graph, limit + 1);
}

stress_place stress_pick_place(stress_graph *graph, stress_buffer *buffer, uint64_t size,
                               uint64_t alignment) {
  return (stress_place){buffer,
                        stress_below(graph, buffer->size - size + 1) / alignment * alignment};
}

stress_buffer *stress_pick_buffer(stress_memory *memory) {
  return memory->buffers[stress_below(memory->graph, memory->live)];
}

// Mostly the device's own, where the next alloc is likeliest to get memory that is still in flight.
stress_source stress_pick_pool(stress_graph *graph) {
  if (stress_one_in(graph, 2)) return STRESS_DEVICE_POOL;
  return (stress_source)(STRESS_SECOND_POOL +
                         stress_below(graph, STRESS_HOST_IMPORT - STRESS_SECOND_POOL));
}

uint64_t stress_pick_pitch(stress_graph *graph, const tl_rows *rows, uint64_t room) {
  if (rows->rows < 2) return rows->width;
  return rows->width +
         stress_pick_length(graph, (room - rows->width) / (rows->rows - 1) - rows->width);
}

// Rows that span at most that many bytes on each side.
tl_rows stress_pick_rows(stress_graph *graph, uint64_t target_room, uint64_t source_room) {
  tl_rows rows = {.struct_size = sizeof(rows), .rows = stress_pick_length(graph, MOST_ROWS)};
  const uint64_t room = target_room < source_room ? target_room : source_room;
  rows.width = stress_pick_length(graph, rows.rows ? room / rows.rows : room);
  rows.target_pitch = stress_pick_pitch(graph, &rows, target_room);
  rows.source_pitch = stress_pick_pitch(graph, &rows, source_room);
  stress_count(&graph->rig->counts.pitched, 1);
  return rows;
}
