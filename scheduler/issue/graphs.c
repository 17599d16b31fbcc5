#include "scheduler/issue/graphs.h"

#include "base/alloc.h"
#include "scheduler/issue/kernel.h"
#include "scheduler/issue/launches.h"
#include "scheduler/issue/tracing.h"
#include "scheduler/program/replay.h"

// False with no host memory.
static bool note_addresses(tl_launches *launches, const tl_run *run) {
  const uint32_t count = run->program->temporaries + run->program->parameters;
  if (!launches->graphs) {
    launches->addresses = tl_calloc(count, sizeof *launches->addresses);
    launches->graph_count = run->replay->graph_range_count;
    launches->graphs =
        launches->addresses ? tl_calloc(launches->graph_count, sizeof *launches->graphs) : NULL;
    ++launches->generation;
    if (!launches->graphs) {
      tl_free(launches->addresses);
      return false;
    }
  }
  for (uint32_t i = 0; i < count; ++i) {
    launches->generation += launches->addresses[i] != run->late[i].address;
    launches->addresses[i] = run->late[i].address;
  }
  return true;
}

static tl_status add_step(tl_graph *graph, tl_launches *launches, const tl_run *run,
                          const tl_step *step) {
  const tl_program *program = run->program;
  const tl_command *command = tl_program_command(program, step, 0);
  if (command->kind == TL_COMMAND_MATMUL) {
    TL_TRY(tl_launches_prepare(launches, run, step));
    const tl_batch *batch = &launches->batches[step->batch];
    for (size_t i = 0; i < tl_gemm_batch_launch_count(batch->plan); ++i) {
      TL_TRY(tl_graph_add(graph, tl_batch_launch(batch, i), true));
    }
  } else if (tl_command_is_kernel(command->kind)) {
    tl_kernel_launch room;
    TL_TRY(tl_graph_add(graph, tl_kernel_describe(run, command, &room), true));
  }
  return TL_OK;
}

static tl_status build(tl_launches *launches, const tl_run *run, tl_graph_range graph_range,
                       tl_graph **out_graph) {
  TL_TRY(tl_graph_create(launches->lane->context, out_graph));
  for (uint32_t step = graph_range.first; step < graph_range.end; ++step) {
    TL_TRY(add_step(*out_graph, launches, run, &run->program->steps[step]));
  }
  return tl_graph_finish(*out_graph);
}

static void discard(tl_range_graph *known, uint64_t generation, bool refused) {
  tl_graph_destroy(known->graph);
  *known = (tl_range_graph){NULL, generation, refused};
}

static tl_status launch(const tl_launches *launches, const tl_run *run, tl_graph_range steps,
                        tl_graph *graph, tl_queue_counters *counters) {
  TL_TRY(tl_graph_launch(graph, launches->lane->stream));
  ++counters->graphs;
  for (const tl_step *step = &run->program->steps[steps.first];
       step < &run->program->steps[steps.end]; ++step) {
    if (tl_program_command(run->program, step, 0)->kind == TL_COMMAND_MATMUL) {
      tl_launches_count(launches, step, counters);
    }
  }
  return TL_OK;
}

tl_status tl_graphs_issue(const tl_run *run, size_t graph_range, bool *out_issued) {
  tl_lane *lane = run->lane;
  tl_queue_counters *counters = run->counters;
  *out_issued = false;
  tl_launches *launches = NULL;
  TL_TRY(tl_launches_for(run->program, lane, &launches));
  if (!note_addresses(launches, run)) {
    return TL_OK;
  }
  const tl_graph_range steps = run->replay->graph_ranges[graph_range];
  tl_range_graph *known = &launches->graphs[graph_range];
  if (known->generation != launches->generation) {
    discard(known, launches->generation, false);
    return TL_OK;
  }
  if (!known->graph && !known->refused && build(launches, run, steps, &known->graph) != TL_OK) {
    discard(known, known->generation, true);
  }
  if (!known->graph) {
    return tl_context_check(lane->context);
  }
  const bool traced = tl_profiler_is_on();
  const uint64_t before = counters->launches;
  if (traced) {
    tl_tracing_begin_replay(run, steps.end - steps.first);
  }
  const tl_status status = launch(launches, run, steps, known->graph, counters);
  if (traced) {
    tl_tracing_end_step(counters->launches - before);
  }
  *out_issued = status == TL_OK;
  return status;
}
