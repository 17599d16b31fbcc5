#include "bench/stress/generator.h"

#include <string.h>

#include "bench/stress/choices.h"
#include "bench/stress/own_code.h"
#include "bench/stress/serving.h"
#include "bench/stress/waits.h"

enum {
  FEWEST_BUFFERS = 4,
  MOST_BUFFERS = 16,
  LONGEST_HOST_ROWS = 128 << 10,
  LONGEST_SIDE = 40,  // Of a matrix.
  // Leaves room for the nodes of the last step, and for those that end the round.
  LONGEST_ROUND = STRESS_MAX_NODES - 12,
};

typedef struct operation {
  void (*run)(stress_memory *memory);
  uint64_t weight;
} operation;

static void run_one_of(stress_memory *memory, const operation *table, size_t count) {
  uint64_t total = 0;
  for (size_t i = 0; i < count; ++i) total += table[i].weight;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no table is empty.
  uint64_t draw = stress_below(memory->graph, total);
  for (; draw >= table->weight; ++table) draw -= table->weight;
  table->run(memory);
}

static tl_pool *pool_of(const stress_graph *graph, stress_source source) {
  return stress_pool_of(graph->rig, source, graph->thread);
}

// ---- Commands, for the open node ----

static void fill(stress_graph *graph, stress_place target, uint64_t size) {
  stress_command command = {.kind = &stress_fill, .target = target, .size = size};
  const uint64_t bits = bench_random(&graph->random);
  memcpy(command.pattern.bytes, &bits, sizeof(command.pattern.bytes));
  command.pattern.size = (size_t)1 << stress_below(graph, 3);
  stress_node_add(graph, &command);
}

static void upload(stress_graph *graph, const stress_command_kind *kind, stress_place target,
                   uint64_t size) {
  const uint8_t *source = graph->rig->noise + stress_below(graph, STRESS_NOISE_BYTES - size);
  stress_node_add(graph, &(stress_command){
                             .kind = kind, .target = target, .size = size, .host_source = source});
}

static void overwrite(stress_graph *graph, stress_buffer *buffer) {
  buffer->written = true;
  if (stress_one_in(graph, 2)) {
    fill(graph, (stress_place){buffer, 0}, buffer->size);
  } else {
    upload(graph, &stress_upload, (stress_place){buffer, 0}, buffer->size);
  }
}

// A buffer whose bytes the model knows, and that is neither of the two given.
static stress_buffer *pick_operand(stress_memory *memory, const stress_buffer *first,
                                   const stress_buffer *second) {
  stress_buffer *buffer = stress_pick_buffer(memory);
  while (buffer == first || buffer == second) buffer = stress_pick_buffer(memory);
  if (!buffer->written) overwrite(memory->graph, buffer);
  return buffer;
}

static stress_place pick_range(stress_memory *memory, uint64_t *out_size) {
  stress_buffer *buffer = pick_operand(memory, NULL, NULL);
  *out_size = stress_pick_length(memory->graph, buffer->size);
  return stress_pick_place(memory->graph, buffer, *out_size, 1);
}

static void add_fill(stress_memory *memory) {
  uint64_t size = 0;
  const stress_place target = pick_range(memory, &size);
  fill(memory->graph, target, size);
}

static void add_upload(stress_memory *memory) {
  uint64_t size = 0;
  const stress_place target = pick_range(memory, &size);
  const bool borrowed = !memory->graph->brisk && stress_one_in(memory->graph, 4);
  upload(memory->graph, borrowed ? &stress_upload_borrowed : &stress_upload, target, size);
}

static void add_download(stress_memory *memory) {
  if (memory->graph->brisk) return;
  uint64_t size = 0;
  const stress_place source = pick_range(memory, &size);
  stress_check_download(memory, source, size);
}

static void add_between_buffers(stress_memory *memory, stress_command command) {
  stress_graph *graph = memory->graph;
  stress_buffer *source = pick_operand(memory, NULL, NULL);
  stress_buffer *target = pick_operand(memory, source, NULL);
  command.size =
      stress_pick_length(graph, source->size < target->size ? source->size : target->size);
  command.sources[0] = stress_pick_place(graph, source, command.size, 1);
  command.target = stress_pick_place(graph, target, command.size, 1);
  stress_node_add(graph, &command);
}

static void add_copy(stress_memory *memory) {
  add_between_buffers(memory, (stress_command){.kind = &stress_copy});
}

static void add_own_code(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_command command = {.own = {graph->rig, (uint32_t)bench_random(&graph->random)}};
  command.kind = stress_one_in(graph, 3) ? &stress_native : &stress_dispatch;
  add_between_buffers(memory, command);
}

static void add_copy_rows(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_buffer *source = pick_operand(memory, NULL, NULL);
  stress_buffer *target = pick_operand(memory, source, NULL);
  const tl_rows rows = stress_pick_rows(graph, target->size, source->size);
  stress_command command = {.kind = &stress_copy_rows, .rows = rows};
  command.sources[0] = stress_pick_place(graph, source, stress_span(&rows, rows.source_pitch), 1);
  command.target = stress_pick_place(graph, target, stress_span(&rows, rows.target_pitch), 1);
  stress_node_add(graph, &command);
}

static void add_upload_rows(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_buffer *target = pick_operand(memory, NULL, NULL);
  const tl_rows rows = stress_pick_rows(graph, target->size, LONGEST_HOST_ROWS);
  const bool borrowed = !graph->brisk && stress_one_in(graph, 4);
  stress_command command = {.kind = borrowed ? &stress_upload_rows_borrowed : &stress_upload_rows,
                            .rows = rows};
  command.target = stress_pick_place(graph, target, stress_span(&rows, rows.target_pitch), 1);
  command.host_source =
      graph->rig->noise +
      stress_below(graph, STRESS_NOISE_BYTES - stress_span(&rows, rows.source_pitch));
  stress_node_add(graph, &command);
}

static void add_download_rows(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  if (graph->brisk) return;
  stress_buffer *buffer = pick_operand(memory, NULL, NULL);
  const tl_rows rows = stress_pick_rows(graph, 2 * buffer->size, buffer->size);
  const stress_place source =
      stress_pick_place(graph, buffer, stress_span(&rows, rows.source_pitch), 1);
  stress_check_download_rows(memory, source, &rows);
}

static void add_prefetch(stress_memory *memory) {
  stress_command command = {.kind = &stress_prefetch};
  command.sources[0] = pick_range(memory, &command.size);
  command.prefetch = stress_one_in(memory->graph, 2) ? TL_PREFETCH_TO_DEVICE : TL_PREFETCH_TO_HOST;
  stress_node_add(memory->graph, &command);
}

// Mostly just long enough for the host to get several calls ahead.
static void add_delay(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  const uint64_t longest_ns = stress_one_in(graph, 32) ? 5000000 : 400000;
  stress_node_add(graph, &(stress_command){.kind = &stress_delay,
                                           .duration_ns = stress_below(graph, longest_ns + 1)});
}

static stress_place place_matrix(stress_graph *graph, stress_buffer *buffer, tl_type type,
                                 uint64_t elements, bool is_read) {
  const size_t element = stress_type_size(type);
  const uint64_t alignment = stress_one_in(graph, 2) ? element : TL_BUFFER_ALIGNMENT;
  const stress_place place = stress_pick_place(graph, buffer, elements * element, alignment);
  if (is_read) {
    const uint8_t *source =
        graph->rig->integers[type] + element * stress_below(graph, STRESS_INTEGERS - elements);
    stress_node_add(graph, &(stress_command){.kind = &stress_upload,
                                             .target = place,
                                             .size = elements * element,
                                             .host_source = source});
  }
  return place;
}

// Adds the uploads of a matmul's inputs, and gives the matmul.
static stress_command prepare_matmul(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_buffer *a = pick_operand(memory, NULL, NULL);
  stress_buffer *b = pick_operand(memory, a, NULL);
  stress_buffer *c = pick_operand(memory, a, b);
  const tl_type type = (tl_type)stress_below(graph, STRESS_TYPES);
  uint64_t m = stress_pick_length(graph, LONGEST_SIDE);
  uint64_t n = stress_pick_length(graph, LONGEST_SIDE);
  uint64_t k = stress_pick_length(graph, LONGEST_SIDE);
  while (m * k * stress_type_size(type) > a->size || k * n * stress_type_size(type) > b->size ||
         m * n * sizeof(float) > c->size) {
    *(m >= n && m >= k ? &m : n >= k ? &n : &k) /= 2;
  }
  stress_command command = {.kind = &stress_matmul,
                            .matmul = {.m = m, .n = n, .k = k, .type = type}};
  command.matmul.layouts[0] = (tl_layout)stress_below(graph, 2);
  command.matmul.layouts[1] = (tl_layout)stress_below(graph, 2);
  command.matmul.accumulate = stress_one_in(graph, 3);
  command.sources[0] = place_matrix(graph, a, type, m * k, true);
  command.sources[1] = place_matrix(graph, b, type, k * n, true);
  command.target = place_matrix(graph, c, TL_F32, m * n, command.matmul.accumulate);
  return command;
}

static void add_matmuls(stress_memory *memory) {
  for (uint64_t left = 1 + stress_below(memory->graph, 2); left > 0; --left) {
    const stress_command command = prepare_matmul(memory);
    stress_node_add(memory->graph, &command);
  }
}

static void add_commands(stress_memory *memory);

static void add_free(stress_graph *graph, stress_buffer *buffer) {
  stress_node_add(graph, &(stress_command){.kind = &stress_free, .target = {buffer, 0}});
  tl_buffer_release(buffer->handle);
}

static void add_temporary(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  const stress_source source = stress_pick_pool(graph);
  stress_buffer *buffer = stress_buffer_new(memory, source, stress_pick_size(graph), 0);
  buffer->temporary = buffer->unordered = true;
  STRESS_TRY(graph->rig,
             tl_list_alloc(stress_open_node(graph)->list->handle, pool_of(graph, buffer->source),
                           buffer->size, &buffer->handle));
  overwrite(graph, buffer);
  add_commands(memory);
  stress_witness(memory, buffer, true);
  stress_buffer_retire(memory, buffer);
  add_free(graph, buffer);
}

static const operation kCommands[] = {
    {add_fill, 6},      {add_copy, 10},       {add_upload, 5},        {add_download, 2},
    {add_matmuls, 2},   {add_delay, 1},       {add_temporary, 2},     {add_prefetch, 2},
    {add_copy_rows, 2}, {add_upload_rows, 1}, {add_download_rows, 1}, {add_own_code, 6},
};

static void add_commands(stress_memory *memory) {
  for (uint64_t left = stress_below(memory->graph, 4); left > 0; --left) {
    run_one_of(memory, kCommands, BENCH_COUNT(kCommands));
  }
}

// ---- Steps, between nodes ----

static void allocate_on(stress_memory *memory, stress_source source, size_t queue, uint64_t size) {
  stress_graph *graph = memory->graph;
  stress_buffer *buffer = stress_buffer_new(memory, source, size, queue);
  const bool direct = stress_one_in(graph, 2);
  if (direct) {
    STRESS_TRY(graph->rig,
               tl_queue_alloc(graph->tracks[queue].queue.handle, pool_of(graph, buffer->source),
                              buffer->size, &buffer->handle));
    stress_note_reuse(memory, buffer);
  }
  // No wait orders a use after the alloc: that is the library's job.
  stress_node_begin(graph, direct && stress_one_in(graph, 3) ? stress_pick_queue(graph) : queue);
  stress_list *list = stress_open_node(graph)->list;
  list->repeatable = false;
  if (!direct) {
    STRESS_TRY(graph->rig, tl_list_alloc(list->handle, pool_of(graph, buffer->source), buffer->size,
                                         &buffer->handle));
  }
  if (!stress_one_in(graph, 4)) overwrite(graph, buffer);
  stress_node_end(graph);
  if (!direct) stress_note_reuse(memory, buffer);
}

static void allocate(stress_memory *memory) {
  if (memory->live >= MOST_BUFFERS) return;
  const size_t queue = stress_pick_queue(memory->graph);
  const stress_source source = stress_pick_pool(memory->graph);
  allocate_on(memory, source, queue, stress_pick_size(memory->graph));
}

static void import(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  if (memory->live >= MOST_BUFFERS) return;
  const stress_source source = stress_one_in(graph, 2) ? STRESS_HOST_IMPORT : STRESS_DEVICE_IMPORT;
  const size_t queue = stress_pick_queue(graph);
  stress_buffer *buffer = stress_buffer_new(memory, source, stress_pick_size(graph), queue);
  buffer->written = true;
  const uint64_t start = stress_below(graph, STRESS_NOISE_BYTES - buffer->size);
  memcpy(buffer->model, graph->rig->noise + start, buffer->size);
  // Matmuls need their elements aligned.
  const uint64_t skew = sizeof(float) * stress_below(graph, 100);
  buffer->handle = stress_import(graph->rig, source, buffer->model, buffer->size, skew);
}

static void overdraw(stress_memory *memory) {
  uint64_t sizes[STRESS_OVERDRAFTS];
  for (size_t i = 0; i < STRESS_OVERDRAFTS; ++i) {
    sizes[i] = stress_below(memory->graph, STRESS_SCARCE_BYTES >> i);
  }
  stress_overdraw(memory->graph->rig, sizes);
}

// A free that waits for the buffer's uses may be submitted before them. One that does not wait must
// come after them, since a list that names a freed buffer is refused.
static void free_in_list(stress_graph *graph, size_t queue, stress_buffer *buffer) {
  buffer->unordered = stress_one_in(graph, 2);
  if (buffer->unordered) stress_graph_submit_held(graph);
  stress_node_begin(graph, queue);
  stress_open_node(graph)->list->repeatable = false;
  add_free(graph, buffer);
  stress_node_end(graph);
}

static void dispose(stress_graph *graph, size_t queue, stress_buffer *buffer) {
  switch (stress_below(graph, 8)) {
    case 0:
      tl_buffer_release(atomic_exchange(&graph->rig->abandoned, buffer->handle));
      break;
    case 1:
    case 2:
      tl_buffer_release(buffer->handle);
      break;
    case 3:
    case 4:
      // Behind another thread's work, the free could outlast the round, and so the quota.
      if (stress_has_budget(buffer->source)) queue %= STRESS_OWN_QUEUES;
      stress_graph_submit_held(graph);
      STRESS_TRY(graph->rig, tl_queue_free(graph->tracks[queue].queue.handle, buffer->handle));
      tl_buffer_release(buffer->handle);
      break;
    default:
      free_in_list(graph, queue, buffer);
  }
}

// Ends a buffer whose last read is late, and mostly asks for the same memory again at once.
static void replace(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_buffer *buffer = stress_pick_buffer(memory);
  stress_node_begin(graph, stress_one_in(graph, 3) ? buffer->home : stress_pick_queue(graph));
  if (stress_one_in(graph, 2)) add_delay(memory);
  stress_witness(memory, buffer, true);
  stress_node_end(graph);
  stress_buffer_retire(memory, buffer);
  dispose(graph, stress_one_in(graph, 2) ? buffer->home : stress_pick_queue(graph), buffer);
  if (memory->live < FEWEST_BUFFERS || !stress_one_in(graph, 3)) {
    const size_t queue = stress_one_in(graph, 4) ? stress_pick_queue(graph) : buffer->home;
    const bool same_pool = !stress_is_import(buffer->source) && !stress_one_in(graph, 4);
    const stress_source source = same_pool ? buffer->source : stress_pick_pool(graph);
    allocate_on(memory, source, queue,
                stress_one_in(graph, 4) ? stress_pick_size(graph) : buffer->size);
  }
}

static void submit_list(stress_memory *memory) {
  stress_node_begin(memory->graph, stress_pick_queue(memory->graph));
  add_commands(memory);
  add_commands(memory);
  stress_node_end(memory->graph);
}

static void submit_again(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  const size_t queue = stress_pick_queue(graph);
  // A list's kernels become a CUDA graph only after several runs on one queue.
  const size_t end = graph->count + (stress_one_in(graph, 4) ? 5 : 1);
  for (size_t next = graph->count; next < end && next < LONGEST_ROUND; ++next) {
    stress_graph_repeat(graph, queue);
  }
}

// A late producer, and a consumer on another queue with nothing but its wait to hold it back: no
// alloc and no transfer through the host. Without that wait, the witness keeps the old bytes.
static void hand_over(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  const size_t producer = stress_pick_queue(graph);
  stress_buffer *buffer = stress_pick_buffer(memory);
  stress_node_begin(graph, producer);
  add_delay(memory);
  overwrite(graph, buffer);
  stress_node_end(graph);
  stress_node_begin(graph, stress_pick_other_queue(graph, producer));
  stress_witness(memory, buffer, false);
  stress_node_end(graph);
}

static void hand_over_to_matmul(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  const size_t producer = stress_pick_queue(graph);
  stress_node_begin(graph, producer);
  add_delay(memory);
  const stress_command command = prepare_matmul(memory);
  stress_node_end(graph);
  stress_node_begin(graph, stress_pick_other_queue(graph, producer));
  // By a second run, the inputs may no longer be small integers.
  stress_open_node(graph)->list->repeatable = false;
  stress_node_add(graph, &command);
  stress_witness(memory, command.target.buffer, false);
  stress_node_end(graph);
}

static void submit_held(stress_memory *memory) { stress_graph_submit_held(memory->graph); }

static void signal_from_host(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  const uint64_t closed = graph->gates_made - graph->gates_open;
  if (closed > 0) stress_graph_open_gates(graph, graph->gates_made - stress_below(graph, closed));
}

static void wait_on_host(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_nodes nodes = stress_node_bit(graph->count) - 1;
  for (int i = 0; i < 3; ++i) nodes &= bench_random(&graph->random);
  stress_wait(graph, nodes);
  stress_compare_downloads(memory, nodes);
}

static void trim(stress_memory *memory) {
  stress_rig *rig = memory->graph->rig;
  const uint64_t keep_bytes = stress_below(memory->graph, 2) * rig->threads * (16 << 20);
  tl_pool *pool = pool_of(memory->graph, stress_pick_pool(memory->graph));
  STRESS_TRY(rig, tl_pool_trim(pool ? pool : tl_device_pool(rig->device.handle), keep_bytes, NULL));
}

static void stretch(stress_memory *memory) {
  stress_stretch(memory->graph->rig, stress_below(memory->graph, UINT64_MAX));
}

static void serve(stress_memory *memory) {
  stress_serving_episode(memory->graph->rig, stress_below(memory->graph, UINT64_MAX));
}

// Host waits, trims and imports are rare, because they let the device catch up.
static const operation kSteps[] = {
    {submit_list, 40},
    {submit_again, 12},
    {allocate, 12},
    {replace, 30},
    {hand_over, 20},
    {submit_held, 10},
    {signal_from_host, 20},
    {wait_on_host, 3},
    {hand_over_to_matmul, 5},
    {trim, 1},
    {import, 3},
    {overdraw, 1},
    {stretch, 3},
    {serve, 2},
};

void stress_run_round(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  while (memory->live < FEWEST_BUFFERS) allocate(memory);
  const size_t length = 1 + stress_below(graph, LONGEST_ROUND);
  while (graph->count < length) run_one_of(memory, kSteps, BENCH_COUNT(kSteps));
  stress_memory_end_round(memory);
  stress_graph_next_round(graph);
}
