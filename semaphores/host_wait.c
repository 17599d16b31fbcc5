// Blocking waits on the host: a short spin on the driver, then a sleep.
#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/profiler.h"
#include "semaphores/semaphore.h"

typedef struct request {
  const tl_point *points;
  size_t count;
  bool any;
  size_t index;  // The point that decided the outcome, or the first that is not reached.
} request;

typedef struct sleeper {
  pthread_mutex_t lock;  // Guards `missing`.
  pthread_cond_t woken;
  size_t missing;
} sleeper;

typedef struct wake_up {
  tl_waiter waiter;
  sleeper *sleeper;
} wake_up;

// Gives the outcome, or TL_NOT_READY, which no semaphore can fail with. Outcomes never revert.
static tl_status look(request *wait) {
  size_t reached = wait->count;
  size_t missing = wait->count;
  for (size_t i = wait->count; i-- > 0;) {
    // One missing point decides a wait for all, so the others need no driver call yet.
    const tl_point point = wait->points[i];
    const bool ask = wait->any || missing == wait->count;
    const bool is_reached = ask ? tl_semaphore_poll(point.semaphore, point.value)
                                : point.semaphore->value >= point.value;
    *(is_reached ? &reached : &missing) = i;
  }
  tl_run_deferred();
  for (size_t i = 0; i < wait->count; ++i) {
    const tl_error *error = wait->points[i].semaphore->error;
    if (error) {
      wait->index = i;
      return tl_error_report(error);
    }
  }
  const bool met = wait->any ? reached < wait->count : missing == wait->count;
  wait->index = met ? reached : missing;
  return met ? TL_OK : TL_NOT_READY;
}

static void wake(tl_waiter *waiter, tl_error *error) {
  sleeper *host = TL_CONTAINER(waiter, wake_up, waiter)->sleeper;
  pthread_mutex_lock(&host->lock);
  host->missing = error || host->missing == 0 ? 0 : host->missing - 1;
  if (host->missing == 0) {
    pthread_cond_signal(&host->woken);
  }
  pthread_mutex_unlock(&host->lock);
}

static tl_status sleep_on(const request *wait, wake_up *wake_ups, uint64_t deadline) {
  sleeper host = {.lock = PTHREAD_MUTEX_INITIALIZER, .missing = wait->any ? 1 : wait->count};
  tl_cond_init(&host.woken);
  tl_status status = TL_OK;
  size_t started = 0;
  for (; started < wait->count && status == TL_OK; ++started) {
    const tl_point point = wait->points[started];
    wake_ups[started] =
        (wake_up){.waiter = {.notify = wake, .who = "a host thread"}, .sleeper = &host};
    status = tl_semaphore_watch(point.semaphore, point.value, &wake_ups[started].waiter);
  }
  tl_run_deferred();
  pthread_mutex_lock(&host.lock);
  while (status == TL_OK && host.missing && tl_cond_wait_until(&host.woken, &host.lock, deadline)) {
  }
  pthread_mutex_unlock(&host.lock);
  for (size_t i = 0; i < started; ++i) {
    tl_semaphore_cancel(wait->points[i].semaphore, &wake_ups[i].waiter);
  }
  pthread_cond_destroy(&host.woken);
  pthread_mutex_destroy(&host.lock);
  return status;
}

static tl_status block(request *wait, uint64_t deadline) {
  const tl_spinner spinner = tl_spinner_start(deadline);
  while (tl_spinner_again(&spinner)) {
    const tl_status status = look(wait);
    if (status != TL_NOT_READY) {
      return status;
    }
  }
  // With no memory or no thread for a sleep, it polls, and keeps trying.
  tl_status status = TL_NOT_READY;
  for (bool slept = false; !slept && status == TL_NOT_READY; status = look(wait)) {
    wake_up few[4];
    wake_up *wake_ups = wait->count <= 4 ? few : tl_calloc(wait->count, sizeof *wake_ups);
    slept = (wake_ups && sleep_on(wait, wake_ups, deadline) == TL_OK) ||
            !tl_nap(spinner.start, deadline);
    if (wake_ups != few) {
      tl_free(wake_ups);
    }
  }
  return status;
}

__attribute__((cold)) static tl_status block_traced(request *wait, uint64_t deadline) {
  tl_points_text text;
  tl_profiler_begin(wait->any ? "wait for any of" : "wait",
                    tl_points_describe(wait->points, wait->count, &text), NULL);
  tl_profiler_flush();
  const tl_status status = block(wait, deadline);
  if (status == TL_NOT_READY) {
    tl_profiler_end(TL_TRACE_FIELDS({"status", .text = tl_status_name(TL_TIMEOUT)}));
  } else {
    tl_profiler_end_with(status);
  }
  return status;
}

static tl_status wait_for(request *wait, uint64_t timeout_ns) {
  TL_REFUSE_IN_CHILD();
  TL_TRY(tl_check_unlocked("wait"));
  if (wait->count == 0) {
    return TL_OK;
  }
  for (size_t i = 0; i < wait->count; ++i) {
    if (!wait->points || !wait->points[i].semaphore) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "wait: the semaphore of point %zu is NULL", i);
    }
  }
  // Another thread may release its last reference while this one sleeps.
  for (size_t i = 0; i < wait->count; ++i) {
    tl_ref(&wait->points[i].semaphore->refs);
  }
  tl_status status = look(wait);
  if (status == TL_NOT_READY && timeout_ns > 0) {
    const uint64_t deadline = tl_deadline(timeout_ns);
    status = tl_profiler_is_on() ? block_traced(wait, deadline) : block(wait, deadline);
  }
  if (status == TL_NOT_READY) {
    const tl_point point = wait->points[wait->index];
    status = TL_FAIL(TL_TIMEOUT, "timed out waiting for %" PRIu64 " on semaphore '%s', at %" PRIu64,
                     point.value, tl_semaphore_name(point.semaphore), point.semaphore->value);
  }
  for (size_t i = 0; i < wait->count; ++i) {
    tl_semaphore_release_deferred(wait->points[i].semaphore);
  }
  return tl_return(status);
}

tl_status tl_semaphore_wait(tl_semaphore *semaphore, uint64_t value, uint64_t timeout_ns) {
  return wait_for(&(request){.points = &(tl_point){semaphore, value}, .count = 1}, timeout_ns);
}

tl_status tl_semaphore_wait_all(const tl_point *points, size_t count, uint64_t timeout_ns) {
  return wait_for(&(request){.points = points, .count = count}, timeout_ns);
}

tl_status tl_semaphore_wait_any(const tl_point *points, size_t count, uint64_t timeout_ns,
                                size_t *out_index) {
  request wait = {.points = points, .count = count, .any = true};
  const tl_status status = wait_for(&wait, timeout_ns);
  if (out_index) {
    *out_index = wait.index;
  }
  return status;
}
