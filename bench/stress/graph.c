#include "bench/stress/graph.h"

#include <inttypes.h>
#include <stdlib.h>

// ---- Set-up ----

static tl_semaphore *new_semaphore(const stress_graph *graph, const char *role, size_t number) {
  char label[TL_LABEL_SIZE];
  snprintf(label, sizeof(label), "thread %" PRIu64 " %s %zu", graph->thread, role, number);
  const tl_semaphore_options options = {.struct_size = sizeof(options), .label = label};
  tl_semaphore *semaphore = NULL;
  STRESS_TRY(graph->rig, tl_semaphore_create(graph->rig->device.handle, &options, &semaphore));
  return semaphore;
}

static void open_own_queue(stress_graph *graph, size_t queue) {
  char label[TL_LABEL_SIZE];
  snprintf(label, sizeof(label), "thread %" PRIu64 " queue %zu", graph->thread, queue);
  stress_queue_open(graph->rig, label, queue + 1 < STRESS_OWN_QUEUES,
                    (int32_t)stress_below(graph, 3), &graph->tracks[queue].queue);
}

void stress_graph_open(stress_rig *rig, uint64_t thread, stress_graph *out_graph) {
  *out_graph = (stress_graph){.rig = rig, .thread = thread};
  uint64_t seeds = rig->seed;
  for (uint64_t i = 0; i <= thread; ++i) out_graph->random = bench_random(&seeds);
  for (size_t i = 0; i < STRESS_QUEUES; ++i) {
    if (i < STRESS_OWN_QUEUES) {
      open_own_queue(out_graph, i);
    } else {
      out_graph->tracks[i].queue = rig->queues[i - STRESS_OWN_QUEUES];
    }
    out_graph->tracks[i].timeline = new_semaphore(out_graph, "timeline", i);
  }
  for (size_t i = 0; i < STRESS_MAX_NODES; ++i) {
    out_graph->semaphores[i] = new_semaphore(out_graph, "node", i);
  }
  out_graph->gate = new_semaphore(out_graph, "gate", 0);
}

void stress_graph_close(stress_graph *graph) {
  for (size_t i = 0; i < STRESS_QUEUES; ++i) {
    if (i < STRESS_OWN_QUEUES) stress_queue_close(graph->rig, &graph->tracks[i].queue);
    tl_semaphore_release(graph->tracks[i].timeline);
  }
  for (size_t i = 0; i < STRESS_MAX_NODES; ++i) tl_semaphore_release(graph->semaphores[i]);
  tl_semaphore_release(graph->gate);
}

static void drop_list(stress_list *list) {
  if (list && --list->users == 0) {
    tl_list_release(list->handle);
    free(list->commands);
    *list = (stress_list){0};
  }
}

static void keep_list(stress_graph *graph, stress_list *list) {
  if (list) ++list->users;
  drop_list(graph->kept);
  graph->kept = list;
}

void stress_graph_next_round(stress_graph *graph) {
  keep_list(graph, NULL);
  graph->count = 0;
  ++graph->round;
  graph->brisk = stress_one_in(graph, 2);
  if (stress_one_in(graph, 16)) {
    const size_t queue = stress_below(graph, STRESS_OWN_QUEUES);
    stress_queue_close(graph->rig, &graph->tracks[queue].queue);
    open_own_queue(graph, queue);
  }
}

// ---- Submission ----

static void submit(stress_graph *graph, size_t number) {
  const stress_node *node = &graph->nodes[number];
  tl_point waits[STRESS_MAX_NODES + 1];
  size_t wait_count = 0;
  STRESS_EACH_NODE(earlier, node->after) waits[wait_count++] = graph->nodes[earlier].signal;
  if (node->gate) waits[wait_count++] = (tl_point){graph->gate, node->gate};
  stress_count(&graph->rig->counts.early_waits,
               __builtin_popcountll(node->after & graph->held) + (node->gate > graph->gates_open));

  char label[TL_LABEL_SIZE];
  snprintf(label, sizeof(label), "thread %" PRIu64 " node %zu", graph->thread, number);
  const tl_submission submission = {.struct_size = sizeof(submission),
                                    .label = label,
                                    .waits = waits,
                                    .wait_count = wait_count,
                                    .list = node->list->handle,
                                    .signals = &node->signal,
                                    .signal_count = node->silent ? 0 : 1};
  stress_track *track = node->track;
  STRESS_TRY(graph->rig, tl_queue_submit(track->queue.handle, &submission));
  if (track->queue.in_order) {
    track->submitted = node->signal.value;
    if (!node->silent) track->signalled = track->submitted;
  }
  graph->held &= ~stress_node_bit(number);
  drop_list(node->list);
}

// Those of `nodes` that queue order puts in front of a later node on the track.
static stress_nodes in_line(const stress_graph *graph, const stress_track *track,
                            stress_nodes nodes) {
  stress_nodes found = 0;
  STRESS_EACH_NODE(node, track->queue.in_order ? nodes : 0) {
    if (graph->nodes[node].track == track) found |= stress_node_bit(node);
  }
  return found;
}

// The latest first, as far as rule 1 allows, so that consumers come before their producers.
void stress_graph_submit_held(stress_graph *graph) {
  while (graph->held) {
    const size_t last = STRESS_MAX_NODES - 1 - __builtin_clzll(graph->held);
    const stress_nodes line = in_line(graph, graph->nodes[last].track, graph->held);
    submit(graph, line ? (size_t)__builtin_ctzll(line) : last);
  }
}

void stress_graph_open_gates(stress_graph *graph, uint64_t up_to) {
  if (up_to <= graph->gates_open) return;
  graph->gates_open = up_to;
  STRESS_TRY(graph->rig, tl_semaphore_signal(graph->gate, up_to));
}

tl_point stress_graph_point(stress_graph *graph, size_t node) {
  const stress_node *wanted = &graph->nodes[node];
  stress_track *track = wanted->track;
  if (wanted->silent && track->signalled < wanted->signal.value) {
    const tl_point signal = {track->timeline, track->submitted};
    const tl_submission submission = {
        .struct_size = sizeof(submission), .signals = &signal, .signal_count = 1};
    STRESS_TRY(graph->rig, tl_queue_submit(track->queue.handle, &submission));
    track->signalled = signal.value;
  }
  return wanted->signal;
}

// ---- Generation ----

static void begin(stress_graph *graph, size_t queue, stress_list *list) {
  if (graph->count == STRESS_MAX_NODES) stress_fail(graph->rig, "a step made too many nodes");
  stress_track *track = &graph->tracks[queue];
  const tl_point signal = track->queue.in_order
                              ? (tl_point){track->timeline, ++track->generated}
                              : (tl_point){graph->semaphores[graph->count], graph->round + 1};
  ++list->users;
  *stress_open_node(graph) = (stress_node){.track = track, .list = list, .signal = signal};
}

void stress_node_begin(stress_graph *graph, size_t queue) {
  stress_list *list = &graph->lists[graph->count];
  begin(graph, queue, list);
  list->repeatable = true;
  STRESS_TRY(graph->rig, tl_list_create(graph->rig->device.handle, &list->handle));
}

static void order_access(stress_graph *graph, stress_buffer *buffer, bool write) {
  if (!buffer || buffer->unordered) return;
  const stress_nodes self = stress_node_bit(graph->count);
  stress_open_node(graph)->after |= (buffer->writer | (write ? buffer->readers : 0)) & ~self;
  buffer->readers = write ? 0 : buffer->readers | self;
  if (write) buffer->writer = self;
}

static void run_in_model(stress_graph *graph, const stress_command *command) {
  for (size_t i = 0; i < BENCH_COUNT(command->sources); ++i) {
    order_access(graph, command->sources[i].buffer, false);
  }
  order_access(graph, command->target.buffer, true);
  if (command->kind->apply) command->kind->apply(command);
  stress_count(&graph->rig->counts.commands, 1);
}

// Now and then, names the place through a view that starts at or before it, or a view of that.
static void disguise(stress_graph *graph, stress_place *place, stress_buffer *view) {
  while (place->buffer && stress_one_in(graph, 5)) {
    const uint64_t start = stress_below(graph, place->offset + 1) / sizeof(float) * sizeof(float);
    const uint64_t size = place->buffer->size - start;
    tl_buffer *handle = NULL;
    STRESS_TRY(graph->rig, tl_buffer_view(place->buffer->handle, start, size, &handle));
    stress_count(&graph->rig->counts.views, 1);
    tl_buffer_release(view->handle);
    *view = (stress_buffer){.handle = handle, .size = size};
    *place = (stress_place){view, place->offset - start};
  }
}

static void record(stress_graph *graph, tl_list *list, stress_command command) {
  stress_place *places[] = {&command.target, &command.sources[0], &command.sources[1]};
  stress_buffer views[BENCH_COUNT(places)] = {0};
  for (size_t i = 0; command.kind != &stress_free && i < BENCH_COUNT(places); ++i) {
    disguise(graph, places[i], &views[i]);
  }
  stress_require(graph->rig, command.kind->record(list, &command), "recording a command");
  for (size_t i = 0; i < BENCH_COUNT(views); ++i) tl_buffer_release(views[i].handle);
}

void stress_node_add(stress_graph *graph, const stress_command *command) {
  stress_list *list = stress_open_node(graph)->list;
  record(graph, list->handle, *command);
  list->commands = bench_resize(list->commands, list->command_count + 1, sizeof(*command));
  list->commands[list->command_count++] = *command;
  run_in_model(graph, command);
}

size_t stress_node_end(stress_graph *graph) {
  const size_t number = graph->count++;
  stress_node *node = &graph->nodes[number];
  const stress_queue *queue = &node->track->queue;
  node->list->last_run = stress_node_bit(number);
  if (node->list->repeatable && stress_one_in(graph, 3)) keep_list(graph, node->list);
  if (!stress_one_in(graph, 8)) node->after &= ~in_line(graph, node->track, node->after);
  // Now, and not when it is submitted: by then a signal could land behind a node that needs this.
  STRESS_EACH_NODE(earlier, node->after) stress_graph_point(graph, earlier);
  if (!graph->brisk && stress_one_in(graph, 16)) node->gate = ++graph->gates_made;

  if (queue->shared && queue->in_order) {
    stress_graph_submit_held(graph);
  } else if (in_line(graph, node->track, graph->held) ||
             (!graph->brisk && stress_one_in(graph, 6))) {
    graph->held |= stress_node_bit(number);
    return number;
  }
  node->silent = queue->in_order && stress_one_in(graph, 5);
  submit(graph, number);
  return number;
}

void stress_graph_repeat(stress_graph *graph, size_t queue) {
  stress_list *list = graph->kept;
  if (!list) return;
  begin(graph, queue, list);
  // Both runs write the same ranges of any unordered buffer.
  stress_open_node(graph)->after = list->last_run;
  for (size_t i = 0; i < list->command_count; ++i) run_in_model(graph, &list->commands[i]);
  stress_node_end(graph);
}

void stress_graph_forget(stress_graph *graph, const stress_buffer *buffer) {
  for (size_t i = 0; graph->kept && i < graph->kept->command_count; ++i) {
    const stress_command *command = &graph->kept->commands[i];
    if (command->target.buffer == buffer || command->sources[0].buffer == buffer ||
        command->sources[1].buffer == buffer) {
      keep_list(graph, NULL);
    }
  }
}
