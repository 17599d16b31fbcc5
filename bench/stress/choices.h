// The random choices that commands and steps share.
//
// No expression draws twice, because C leaves the order of operands and initialisers open.
#ifndef BENCH_STRESS_CHOICES_H_
#define BENCH_STRESS_CHOICES_H_

#include "bench/stress/memory.h"

size_t stress_pick_queue(stress_graph *graph);
size_t stress_pick_other_queue(stress_graph *graph, size_t queue);
uint64_t stress_pick_size(stress_graph *graph);
uint64_t stress_pick_length(stress_graph *graph, uint64_t limit);
stress_place stress_pick_place(stress_graph *graph, stress_buffer *buffer, uint64_t size,
                               uint64_t alignment);
stress_buffer *stress_pick_buffer(stress_memory *memory);
stress_source stress_pick_pool(stress_graph *graph);
uint64_t stress_pick_pitch(stress_graph *graph, const tl_rows *rows, uint64_t room);
tl_rows stress_pick_rows(stress_graph *graph, uint64_t target_room, uint64_t source_room);

#endif  // BENCH_STRESS_CHOICES_H_
