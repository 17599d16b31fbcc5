#include "scheduler/queue/turns.h"

#include "scheduler/queue/queue.h"

static void take_turn(tl_task *runner);

static tl_workers *workers_of(const tl_turns *turns) { return turns->queue->lane->owner->workers; }

static void post_runner(tl_turns *turns) {
  tl_workers_post(workers_of(turns), turns->series, &turns->runner.task, take_turn);
}

static bool must_wait(const tl_turns *turns) {
  return tl_lane_is_backed_up(turns->queue->lane) && !tl_workers_are_stopped(workers_of(turns));
}

static void watch_for_room(tl_errand *runner) {
  tl_turns *turns = TL_CONTAINER(runner, tl_turns, runner);
  const uint64_t completed = turns->queue->lane->completed;
  if (must_wait(turns)) {
    (void)tl_workers_poll(workers_of(turns), runner, watch_for_room,
                          turns->queue->lane->completed != completed);
  } else {
    post_runner(turns);
  }
}

static void take_turn(tl_task *runner) {
  tl_turns *turns = TL_CONTAINER(runner, tl_turns, runner.task);
  tl_queue *queue = turns->queue;
  if (turns->awaits_room && tl_is_worker() && must_wait(turns)) {
    (void)tl_workers_poll(workers_of(turns), &turns->runner, watch_for_room, false);
    return;
  }
  tl_spin_lock(&turns->lock);
  tl_task *task = tl_task_pop(&turns->tasks);
  tl_spin_unlock(&turns->lock);
  task->run(task);
  tl_spin_lock(&turns->lock);
  const bool more = turns->running = turns->tasks.first != NULL;
  tl_spin_unlock(&turns->lock);
  if (more) {
    post_runner(turns);
  } else {
    tl_queue_release_deferred(queue);
  }
}

void tl_turns_post(tl_turns *turns, tl_task *task, void (*run)(tl_task *task)) {
  tl_queue *queue = turns->queue;
  task->run = run;
  tl_spin_lock(&turns->lock);
  tl_task_push(&turns->tasks, task);
  const bool starts = !turns->running;
  turns->running = true;
  if (starts) {
    tl_ref(&queue->refs);
  }
  tl_spin_unlock(&turns->lock);
  if (starts) {
    post_runner(turns);
  }
}
