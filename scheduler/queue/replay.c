// Preparing a list's graphs ahead of its first step, and asking about them.
#include "scheduler/program/replay.h"

#include "base/arguments.h"
#include "scheduler/issue/graphs.h"
#include "scheduler/issue/issue.h"
#include "scheduler/queue/admit.h"

static const char *const RUNS_ONCE =
    "it can run only once, since an alloc outlives it or it frees another's buffer";

static tl_status check_list(const tl_queue *queue, const tl_list *list, const char *call) {
  TL_TRY(tl_check_unlocked(call));
  return list->device == queue->device
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "%s: the list belongs to another device", call);
}

static tl_status begin(tl_queue *queue, tl_list *list, tl_run *run) {
  if (list->program && !tl_program_is_repeatable(list->program)) {
    return TL_FAIL(TL_INVALID_STATE, "prepare: the list cannot be replayed: %s", RUNS_ONCE);
  }
  TL_TRY(tl_queue_begin_run(queue, list, run, NULL));
  tl_replay_plan(list->program);
  run->replay = tl_run_traits(run) & TL_TRAIT_AUTO_PREFETCH ? NULL : list->program->replay;
  return list->program->replay || list->program->no_replay ? TL_OK
                                                           : TL_NO_HOST_MEMORY("a list's replay");
}

tl_status tl_queue_prepare(tl_queue *queue, tl_list *list) {
  TL_REQUIRE(queue);
  TL_REQUIRE(list);
  TL_TRY(check_list(queue, list, "prepare"));
  TL_TRY(tl_queue_check_open(queue));
  TL_TRY(tl_lane_check_capture(queue->lane));
  tl_run run = {.label = "prepare"};
  tl_spin_lock(&list->lock);
  tl_status status = begin(queue, list, &run);
  tl_spin_unlock(&list->lock);
  tl_scope scope;
  pthread_mutex_lock(&queue->lock);
  if (status == TL_OK && (status = tl_context_enter(queue->device->context, &scope)) == TL_OK) {
    status = tl_run_prepare(&run);
    tl_context_leave(&scope);
    queue->last_issued = tl_lane_fence(queue->lane);
  }
  tl_run_end(&run, NULL);
  pthread_mutex_unlock(&queue->lock);
  tl_run_destroy(&run);
  return tl_return(status);
}

// The queue and the list are locked.
static tl_replay_info describe(const tl_queue *queue, const tl_list *list) {
  const tl_program *program = list->program;
  tl_replay_info info = {.reason = ""};
  if (!program || !list->submitted) {
    info.reason = "it has not been submitted or prepared";
  } else if (!tl_program_is_repeatable(program)) {
    info.reason = RUNS_ONCE;
  } else if (program->no_replay) {
    info.reason = program->no_replay;
  } else if (list->bindings && (list->bindings->uses.traits & TL_TRAIT_AUTO_PREFETCH)) {
    info.reason = "a parameter is bound to managed memory that is prefetched";
  } else {
    info.graphs = tl_graphs_count(program, queue->lane, &info.reason);
    const tl_graph_range *first = info.graphs ? program->replay->graph_ranges : NULL;
    if (first && !*info.reason && first->end - first->first < program->step_count) {
      info.reason =
          "its transfers, resizes, prefetches, delays and native commands stay outside its graphs";
    }
  }
  return info;
}

tl_status tl_queue_get_replay_info(tl_queue *queue, tl_list *list, tl_replay_info *out_info) {
  TL_REQUIRE(queue);
  TL_REQUIRE(list);
  TL_REQUIRE(out_info);
  TL_TRY(check_list(queue, list, "replay info"));
  pthread_mutex_lock(&queue->lock);
  tl_spin_lock(&list->lock);
  const tl_replay_info info = describe(queue, list);
  tl_spin_unlock(&list->lock);
  pthread_mutex_unlock(&queue->lock);
  return TL_WRITE_STRUCT(tl_replay_info, reason, &info, out_info);
}
