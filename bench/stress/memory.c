#include "bench/stress/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bench/stress/waits.h"

enum { WITNESS_BYTES = 2 * STRESS_LARGEST_BUFFER, GAP_BYTE = 0xa5 };

struct stress_check {
  stress_place source;
  uint64_t size;
  size_t node;
  uint8_t *actual, *expected;
  bool download;  // If so it owns those bytes, which otherwise are the witness's.
  bool compared;
};

struct stress_grave {
  uint64_t start, end;
  stress_nodes last_uses;
};

void stress_memory_open(stress_graph *graph, stress_memory *out_memory) {
  *out_memory = (stress_memory){
      .graph = graph,
      .witness = {.size = WITNESS_BYTES, .model = bench_alloc(WITNESS_BYTES, 1), .unordered = true},
      .witnessed = bench_alloc(WITNESS_BYTES, 1),
      .room = WITNESS_BYTES};
  STRESS_TRY(graph->rig, tl_queue_alloc(graph->tracks[0].queue.handle, NULL, WITNESS_BYTES,
                                        &out_memory->witness.handle));
}

static void delete_buffer(stress_buffer *buffer) {
  free(buffer->model);
  free(buffer);
}

void stress_memory_close(stress_memory *memory) {
  for (size_t i = 0; i < memory->live; ++i) {
    tl_buffer_release(memory->buffers[i]->handle);
    delete_buffer(memory->buffers[i]);
  }
  tl_buffer_release(memory->witness.handle);
  free(memory->witness.model);
  free(memory->witnessed);
  free((void *)memory->buffers);
  free(memory->checks);
  free(memory->graves);
}

// ---- Lifetime ----

static bool within_quota(const stress_memory *memory, stress_source source, uint64_t size) {
  size_t count = 0;
  for (size_t i = 0; i < memory->count; ++i) count += memory->buffers[i]->source == source;
  return count < STRESS_QUOTA && size <= STRESS_QUOTA_SIZE;
}

stress_buffer *stress_buffer_new(stress_memory *memory, stress_source source, uint64_t size,
                                 size_t queue) {
  if (stress_has_budget(source) && !within_quota(memory, source, size)) source = STRESS_DEVICE_POOL;
  stress_count(&memory->graph->rig->counts.budgeted, stress_has_budget(source));
  if (size > memory->room) size = memory->room / 2;
  memory->room -= size;
  stress_buffer *buffer = bench_alloc(1, sizeof(*buffer));
  *buffer = (stress_buffer){.size = size,
                            .model = bench_alloc(size, 1),
                            .number = memory->made++,
                            .source = source,
                            .home = queue};
  memory->buffers = (stress_buffer **)bench_resize((void *)memory->buffers, memory->count + 1,
                                                   sizeof(stress_buffer *));
  if (memory->live < memory->count) memory->buffers[memory->count] = memory->buffers[memory->live];
  ++memory->count;
  memory->buffers[memory->live++] = buffer;
  return buffer;
}

static bool has_address(const stress_memory *memory, const stress_buffer *buffer,
                        uint64_t *out_address) {
  if (buffer->temporary || stress_is_import(buffer->source) || buffer->size == 0) return false;
  const tl_status status = tl_buffer_address(buffer->handle, out_address);
  if (status != TL_NOT_READY) stress_require(memory->graph->rig, status, "tl_buffer_address");
  return status == TL_OK;
}

void stress_buffer_retire(stress_memory *memory, stress_buffer *buffer) {
  size_t index = 0;
  while (memory->buffers[index] != buffer) ++index;
  memory->buffers[index] = memory->buffers[--memory->live];
  memory->buffers[memory->live] = buffer;
  stress_graph_forget(memory->graph, buffer);
  uint64_t address = 0;
  if (has_address(memory, buffer, &address)) {
    memory->graves = bench_resize(memory->graves, memory->grave_count + 1, sizeof(stress_grave));
    memory->graves[memory->grave_count++] =
        (stress_grave){address, address + buffer->size, buffer->writer | buffer->readers};
  }
}

// A silent node does not count, since it may have finished long before its value is signalled.
static bool in_flight(const stress_graph *graph, stress_nodes nodes) {
  STRESS_EACH_NODE(number, nodes) {
    const stress_node *node = &graph->nodes[number];
    uint64_t value = 0;
    if (node->silent) continue;
    STRESS_TRY(graph->rig, tl_semaphore_query(node->signal.semaphore, &value));
    if (value < node->signal.value) return true;
  }
  return false;
}

void stress_note_reuse(stress_memory *memory, const stress_buffer *buffer) {
  uint64_t address = 0;
  if (!has_address(memory, buffer, &address)) return;
  stress_nodes last_uses = 0;
  for (size_t i = 0; i < memory->grave_count; ++i) {
    stress_grave *grave = &memory->graves[i];
    if (grave->start < address + buffer->size && address < grave->end) {
      last_uses |= grave->last_uses;
      grave->last_uses = 0;
    }
  }
  stress_count(&memory->graph->rig->counts.reuses, in_flight(memory->graph, last_uses));
}

// ---- Checks ----

static void add_check(stress_memory *memory, stress_check check) {
  check.node = memory->graph->count;
  memory->checks = bench_resize(memory->checks, memory->check_count + 1, sizeof(check));
  memory->checks[memory->check_count++] = check;
}

void stress_witness(stress_memory *memory, stress_buffer *buffer, bool last) {
  if (!buffer->written || (!last && buffer->size > memory->room)) return;
  if (!last) memory->room -= buffer->size;
  const uint64_t offset = memory->witness_used;
  memory->witness_used += buffer->size;
  stress_node_add(memory->graph, &(stress_command){.kind = &stress_copy,
                                                   .target = {&memory->witness, offset},
                                                   .sources = {{buffer, 0}},
                                                   .size = buffer->size});
  add_check(memory, (stress_check){.source = {buffer, 0},
                                   .size = buffer->size,
                                   .actual = memory->witnessed + offset,
                                   .expected = memory->witness.model + offset});
}

static void add_download(stress_graph *graph, stress_place source, uint64_t size, uint8_t *actual,
                         uint8_t *expected) {
  // A second run could be writing the bytes while they are compared.
  stress_open_node(graph)->list->repeatable = false;
  stress_command command = {.kind = &stress_download, .sources = {source}, .size = size};
  command.host_target.actual = actual;
  command.host_target.expected = expected;
  stress_node_add(graph, &command);
}

void stress_check_download(stress_memory *memory, stress_place source, uint64_t size) {
  const stress_check check = {.source = source,
                              .size = size,
                              .actual = bench_alloc(size, 1),
                              .expected = bench_alloc(size, 1),
                              .download = true};
  add_download(memory->graph, source, size, check.actual, check.expected);
  add_check(memory, check);
}

// The bytes between the rows are compared too.
void stress_check_download_rows(stress_memory *memory, stress_place source, const tl_rows *rows) {
  const uint64_t span = stress_span(rows, rows->target_pitch);
  const stress_check check = {.source = source,
                              .size = span,
                              .actual = memset(bench_alloc(span, 1), GAP_BYTE, span),
                              .expected = memset(bench_alloc(span, 1), GAP_BYTE, span),
                              .download = true};
  stress_open_node(memory->graph)->list->repeatable = false;
  stress_node_add(memory->graph, &(stress_command){.kind = &stress_download_rows,
                                                   .sources = {source},
                                                   .rows = *rows,
                                                   .host_target = {check.actual, check.expected}});
  add_check(memory, check);
}

static void compare(const stress_graph *graph, stress_check *check) {
  if (check->compared) return;
  check->compared = true;
  stress_count(&graph->rig->counts.bytes_compared, check->size);
  if (memcmp(check->actual, check->expected, check->size) == 0) return;
  uint64_t first = 0;
  uint64_t wrong = 0;
  for (uint64_t i = 0; i < check->size; ++i) {
    if (check->actual[i] != check->expected[i] && wrong++ == 0) first = i;
  }
  const stress_buffer *buffer = check->source.buffer;
  stress_fail(graph->rig,
              "wrong bytes in thread %" PRIu64 ", round %" PRIu64
              ": node %zu on '%s' %s %s %" PRIu64 ", and %" PRIu64 " of %" PRIu64
              " bytes differ; offset %" PRIu64 " has 0x%02x, and the model 0x%02x",
              graph->thread, graph->round + 1, check->node,
              graph->nodes[check->node].track->queue.label,
              check->download ? "downloaded" : "copied", buffer->temporary ? "temporary" : "buffer",
              buffer->number, wrong, check->size, check->source.offset + first,
              check->actual[first], check->expected[first]);
}

void stress_compare_downloads(stress_memory *memory, stress_nodes nodes) {
  for (size_t i = 0; i < memory->check_count; ++i) {
    stress_check *check = &memory->checks[i];
    if (check->download && (nodes & stress_node_bit(check->node))) compare(memory->graph, check);
  }
}

// Every use has finished, so the host may read the buffer, and change it for the next round.
static void visit_in_place(stress_graph *graph, stress_buffer *buffer) {
  void *bytes = NULL;
  STRESS_TRY(graph->rig, tl_buffer_map(buffer->handle, &bytes));
  stress_count(&graph->rig->counts.maps, 1);
  stress_count(&graph->rig->counts.bytes_compared, buffer->size);
  if (memcmp(bytes, buffer->model, buffer->size) != 0) {
    stress_fail(graph->rig,
                "wrong bytes in thread %" PRIu64 ", round %" PRIu64 ": buffer %" PRIu64
                " differs from the model when it is mapped",
                graph->thread, graph->round + 1, buffer->number);
  }
  const uint64_t start = stress_below(graph, buffer->size);
  memcpy(buffer->model + start, graph->rig->noise + start, buffer->size - start);
  memcpy((uint8_t *)bytes + start, buffer->model + start, buffer->size - start);
}

static void forget_round(stress_memory *memory) {
  for (size_t i = 0; i < memory->check_count; ++i) {
    if (!memory->checks[i].download) continue;
    free(memory->checks[i].actual);
    free(memory->checks[i].expected);
  }
  while (memory->count > memory->live) delete_buffer(memory->buffers[--memory->count]);
  memory->check_count = memory->grave_count = memory->witness_used = 0;
  memory->room = WITNESS_BYTES;
  for (size_t i = 0; i < memory->live; ++i) {
    memory->buffers[i]->writer = memory->buffers[i]->readers = 0;
    memory->room -= memory->buffers[i]->size;
  }
}

void stress_memory_end_round(stress_memory *memory) {
  stress_graph *graph = memory->graph;
  stress_node_begin(graph, stress_below(graph, STRESS_QUEUES));
  for (size_t i = 0; i < memory->live; ++i) stress_witness(memory, memory->buffers[i], true);
  const stress_nodes all = stress_node_bit(stress_node_end(graph) + 1) - 1;
  stress_wait(graph, all);
  stress_compare_downloads(memory, all);

  stress_node_begin(graph, stress_below(graph, STRESS_OWN_QUEUES));
  add_download(graph, (stress_place){&memory->witness, 0}, memory->witness_used, memory->witnessed,
               NULL);
  stress_wait(graph, stress_node_bit(stress_node_end(graph)));
  for (size_t i = 0; i < memory->check_count; ++i) compare(graph, &memory->checks[i]);
  for (size_t i = 0; i < memory->live; ++i) {
    stress_buffer *buffer = memory->buffers[i];
    if (stress_is_host_visible(buffer->source) && buffer->written && buffer->size > 0) {
      visit_in_place(graph, buffer);
    }
  }
  forget_round(memory);
}
