#include "scheduler/issue/graphs.h"

#include "base/alloc.h"
#include "scheduler/issue/kernel.h"
#include "scheduler/issue/launches.h"
#include "scheduler/issue/tracing.h"
#include "scheduler/program/replay.h"

static const char *const NOT_YET = "it has not run often enough on this queue, nor been prepared";

static tl_status note_addresses(tl_launches *launches, const tl_run *run) {
  const uint32_t count = run->program->temporaries + run->program->parameters;
  if (!launches->graphs) {
    launches->addresses = tl_calloc(count, sizeof *launches->addresses);
    launches->graph_count = run->replay->graph_range_count;
    launches->graphs =
        launches->addresses ? tl_calloc(launches->graph_count, sizeof *launches->graphs) : NULL;
    if (!launches->graphs) {
      tl_free(launches->addresses);
      return TL_NO_HOST_MEMORY("a list's graphs");
    }
    // A list that runs only twice would not earn back the time to build them.
    for (size_t i = 0; i < launches->graph_count; ++i) {
      launches->graphs[i] = (tl_range_graph){.pause = 1, .obstacle = NOT_YET};
    }
  }
  for (uint32_t i = 0; i < count; ++i) {
    if (launches->addresses[i].address != run->late[i].address) {
      launches->addresses[i] = (tl_known_address){run->late[i].address, ++launches->generation};
    }
  }
  return TL_OK;
}

// ---- Building ----

static tl_status add_step(tl_graph *graph, tl_launches *launches, const tl_run *run,
                          const tl_step *step) {
  const tl_command *command = tl_program_command(run->program, step, 0);
  if (command->kind == TL_COMMAND_MATMUL) {
    TL_TRY(tl_launches_prepare(launches, run, step, true));
    tl_batch *batch = &launches->batches[step->batch];
    batch->nodes = tl_gemm_batch_launch_count(batch->plan);
    for (size_t i = 0; i < batch->nodes; ++i) {
      TL_TRY(tl_graph_add(graph, tl_batch_launch(batch, i), true));
    }
  } else if (tl_command_is_kernel(command->kind)) {
    tl_kernel_launch room;
    TL_TRY(tl_graph_add(graph, tl_kernel_describe(run, command, &room), true));
  }
  return TL_OK;
}

static void give_up(tl_range_graph *known, uint32_t pause, const char *obstacle) {
  tl_graph_destroy(known->graph);
  *known = (tl_range_graph){.pause = pause, .obstacle = obstacle};
}

static tl_status build(tl_launches *launches, const tl_run *run, tl_graph_range steps,
                       tl_range_graph *known) {
  tl_status status = tl_graph_create(launches->lane->context, &known->graph);
  for (uint32_t step = steps.first; step < steps.end && status == TL_OK; ++step) {
    status = add_step(known->graph, launches, run, &run->program->steps[step]);
  }
  if (status == TL_OK) {
    const bool addresses_change = run->program->temporaries || run->program->parameters;
    status =
        addresses_change ? tl_graph_finish_updatable(known->graph) : tl_graph_finish(known->graph);
  }
  known->generation = launches->generation;
  if (status != TL_OK) {
    give_up(known, TL_REPLAY_PAUSE, "building a graph failed, and is tried again soon");
  }
  return status;
}

// ---- Updating ----

static bool has_moved(const tl_launches *launches, const tl_run *run, const tl_command *command,
                      uint64_t since) {
  bool moved = false;
  for (uint32_t i = 0; i < command->access_count && !moved; ++i) {
    const tl_access *access = &run->program->accesses[command->first_access + i];
    const uint32_t late = tl_run_late_index(run, tl_use_at(&run->program->uses, access->buffer));
    moved = late != UINT32_MAX && launches->addresses[late].generation > since;
  }
  return moved;
}

// `*node` counts the launches before the step, and then after it.
static tl_status update_step(const tl_range_graph *known, tl_launches *launches, const tl_run *run,
                             const tl_step *step, size_t *node) {
  const tl_command *command = tl_program_command(run->program, step, 0);
  if (command->kind == TL_COMMAND_MATMUL) {
    TL_TRY(tl_launches_prepare(launches, run, step, true));
    const tl_batch *batch = &launches->batches[step->batch];
    if (batch->nodes != tl_gemm_batch_launch_count(batch->plan)) {
      return TL_FAIL(TL_UNSUPPORTED, "a batch no longer has as many launches as nodes");
    }
    for (size_t i = 0; i < batch->nodes && batch->generation > known->generation; ++i) {
      TL_TRY(tl_graph_update(known->graph, *node + i, tl_batch_launch(batch, i)));
    }
    *node += batch->nodes;
  } else if (tl_command_is_kernel(command->kind)) {
    tl_kernel_launch room;
    if (has_moved(launches, run, command, known->generation)) {
      TL_TRY(tl_graph_update(known->graph, *node, tl_kernel_describe(run, command, &room)));
    }
    ++*node;
  }
  return TL_OK;
}

// A graph that cannot follow is built anew: at once, unless it is still young itself.
static void update(tl_launches *launches, const tl_run *run, tl_graph_range steps,
                   tl_range_graph *known) {
  tl_status status = TL_OK;
  size_t node = 0;
  for (uint32_t step = steps.first; step < steps.end && status == TL_OK; ++step) {
    status = update_step(known, launches, run, &run->program->steps[step], &node);
  }
  known->generation = launches->generation;
  if (status != TL_OK) {
    give_up(known, known->launches < TL_REPLAY_PAUSE ? TL_REPLAY_PAUSE : 0,
            "its new addresses did not fit its graph, which is built again soon");
  }
}

// ---- Launching ----

static tl_status launch(const tl_launches *launches, const tl_run *run, tl_graph_range steps,
                        tl_range_graph *known) {
  TL_TRY(tl_graph_launch(known->graph, launches->lane->stream));
  known->launches += known->launches < TL_REPLAY_PAUSE;
  ++run->counters->graphs;
  for (const tl_step *step = &run->program->steps[steps.first];
       step < &run->program->steps[steps.end]; ++step) {
    if (tl_program_command(run->program, step, 0)->kind == TL_COMMAND_MATMUL) {
      tl_batch_count(&launches->batches[step->batch], step, run->counters);
    }
  }
  return TL_OK;
}

tl_status tl_graphs_issue(const tl_run *run, size_t graph_range, bool *out_issued) {
  *out_issued = false;
  tl_launches *launches = NULL;
  if (tl_launches_for(run->program, run->lane, &launches) != TL_OK ||
      note_addresses(launches, run) != TL_OK) {
    return TL_OK;
  }
  const tl_graph_range steps = run->replay->graph_ranges[graph_range];
  tl_range_graph *known = &launches->graphs[graph_range];
  if (known->graph && known->generation != launches->generation) {
    update(launches, run, steps, known);
  }
  if (!known->graph && known->pause) {
    --known->pause;
  } else if (!known->graph) {
    (void)build(launches, run, steps, known);
  }
  if (!known->graph) {
    return tl_context_check(run->lane->context);
  }
  const bool traced = tl_profiler_is_on();
  const uint64_t before = run->counters->launches;
  if (traced) {
    tl_tracing_begin_replay(run, steps.end - steps.first);
  }
  const tl_status status = launch(launches, run, steps, known);
  if (traced) {
    tl_tracing_end_step(run->counters->launches - before);
  }
  *out_issued = status == TL_OK;
  return status;
}

tl_status tl_graphs_prepare(const tl_run *run) {
  tl_launches *launches = NULL;
  TL_TRY(tl_launches_for(run->program, run->lane, &launches));
  TL_TRY(note_addresses(launches, run));
  for (size_t i = 0; i < launches->graph_count; ++i) {
    tl_range_graph *known = &launches->graphs[i];
    TL_TRY(known->graph ? TL_OK : build(launches, run, run->replay->graph_ranges[i], known));
  }
  return TL_OK;
}

uint32_t tl_graphs_count(const tl_program *program, const tl_lane *lane, const char **out_reason) {
  const tl_launches *launches = program->launches;
  while (launches && launches->lane != lane) {
    launches = launches->next;
  }
  if (program->block_pause) {
    *out_reason = "one block for its temporaries did not fit, and is tried again soon";
    return 0;
  }
  if (!launches || !launches->graphs) {
    *out_reason = NOT_YET;
    return 0;
  }
  uint32_t count = 0;
  for (const tl_range_graph *known = launches->graphs;
       known < launches->graphs + launches->graph_count; ++known) {
    count += known->graph != NULL;
    *out_reason = known->graph ? *out_reason : known->obstacle;
  }
  return count;
}
