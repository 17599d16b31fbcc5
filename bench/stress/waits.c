#include "bench/stress/waits.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

// None of the waits gives up: the main thread is what notices a hang.
typedef struct awaited {
  const stress_rig *rig;
  size_t count;
  tl_point points[STRESS_MAX_NODES];
  tl_queue *queues[STRESS_MAX_NODES];
} awaited;

static uint64_t query(const stress_rig *rig, tl_point point) {
  uint64_t value = 0;
  STRESS_TRY(rig, tl_semaphore_query(point.semaphore, &value));
  return value;
}

static void require_reached(const stress_rig *rig, tl_point point) {
  const uint64_t value = query(rig, point);
  if (value < point.value) {
    stress_fail(rig, "a wait for %" PRIu64 " has ended, but a query gives %" PRIu64, point.value,
                value);
  }
}

static void wait_for_all(const awaited *all) {
  STRESS_TRY(all->rig, tl_semaphore_wait_all(all->points, all->count, TL_FOREVER));
}

static void wait_for_any(const awaited *all) {
  awaited left = *all;
  while (left.count > 0) {
    size_t index = 0;
    STRESS_TRY(all->rig, tl_semaphore_wait_any(left.points, left.count, TL_FOREVER, &index));
    require_reached(all->rig, left.points[index]);
    left.points[index] = left.points[--left.count];
  }
}

static void wait_one_by_one(const awaited *all) {
  for (const tl_point *point = all->points; point < all->points + all->count; ++point) {
    STRESS_TRY(all->rig, tl_semaphore_wait(point->semaphore, point->value, TL_FOREVER));
    require_reached(all->rig, *point);
  }
}

static void wait_with_timeouts(const awaited *all) {
  tl_status status = TL_TIMEOUT;
  for (uint64_t timeout_ns = 0; status == TL_TIMEOUT; timeout_ns += 50000) {
    status = tl_semaphore_wait_all(all->points, all->count, timeout_ns);
  }
  stress_require(all->rig, status, "a wait with a timeout");
}

static void wait_by_queries(const awaited *all) {
  for (size_t i = 0; i < all->count; ++i) {
    while (query(all->rig, all->points[i]) < all->points[i].value) sched_yield();
  }
}

static void wait_for_queues(const awaited *all) {
  for (size_t i = 0; i < all->count; ++i) {
    STRESS_TRY(all->rig, tl_queue_finish(all->queues[i], TL_FOREVER));
  }
}

typedef struct callbacks {
  const stress_rig *rig;
  sem_t called;
} callbacks;

static void on_reached(void *user_data, tl_status status, const char *message) {
  callbacks *state = user_data;
  if (status != TL_OK) {
    stress_fail(state->rig, "a callback got %s: %s", tl_status_name(status), message);
  }
  sem_post(&state->called);
}

static void wait_for_callbacks(const awaited *all) {
  callbacks state = {.rig = all->rig};
  sem_init(&state.called, 0, 0);
  for (const tl_point *point = all->points; point < all->points + all->count; ++point) {
    STRESS_TRY(all->rig, tl_semaphore_notify(point->semaphore, point->value, on_reached, &state));
  }
  for (size_t called = 0; called < all->count;) called += sem_wait(&state.called) == 0;
  sem_destroy(&state.called);
}

static void wait_for_descriptors(const awaited *all) {
  for (const tl_point *point = all->points; point < all->points + all->count; ++point) {
    struct pollfd readable = {.events = POLLIN};
    STRESS_TRY(all->rig, tl_semaphore_open_fd(point->semaphore, point->value, &readable.fd));
    while (poll(&readable, 1, -1) < 0) {
      if (errno != EINTR) stress_fail(all->rig, "poll: %s", strerror(errno));
    }
    close(readable.fd);
    require_reached(all->rig, *point);
  }
}

void stress_wait(stress_graph *graph, stress_nodes nodes) {
  static void (*const kWays[])(const awaited *) = {
      wait_for_all,    wait_for_any,    wait_one_by_one,    wait_with_timeouts,
      wait_by_queries, wait_for_queues, wait_for_callbacks, wait_for_descriptors,
  };
  stress_graph_submit_held(graph);
  awaited all = {.rig = graph->rig};
  STRESS_EACH_NODE(node, nodes) {
    all.points[all.count] = stress_graph_point(graph, node);
    all.queues[all.count++] = graph->nodes[node].track->queue.handle;
  }
  stress_graph_open_gates(graph, graph->gates_made);
  kWays[stress_below(graph, BENCH_COUNT(kWays))](&all);
  for (size_t i = 0; i < all.count; ++i) require_reached(all.rig, all.points[i]);
}
