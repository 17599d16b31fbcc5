#include "semaphores/semaphore.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/profiler.h"

const char *tl_semaphore_name(const tl_semaphore *semaphore) {
  return semaphore->label[0] ? semaphore->label : "unlabelled";
}

// Call it after a waiter has left `watching`.
static void update_hold(tl_semaphore *semaphore) {
  if (semaphore->holds_thread && !semaphore->watching.least) {
    semaphore->holds_thread = false;
    tl_workers_unhold();
  }
}

// Tells a checker that the caller knows that the value has been reached.
static void observe(const tl_semaphore *semaphore, uint64_t value) {
  if (semaphore->checker) {
    semaphore->checker->follow_signal(NULL, semaphore->signal_log, value);
  }
}

// Ends a wait that is in no heap.
static void end_wait(const tl_semaphore *semaphore, tl_waiter *waiter, tl_error *error) {
  if (!waiter->lane && !error) {
    observe(semaphore, waiter->node.key);
  }
  waiter->state = TL_WAITER_IDLE;
  waiter->notify(waiter, error);
}

static tl_waiter *pop_waiter(tl_min_heap *heap, uint64_t limit) {
  tl_heap_node *node = tl_min_heap_pop(heap, limit);
  return node ? TL_CONTAINER(node, tl_waiter, node) : NULL;
}

static void release_waiters(tl_semaphore *semaphore, uint64_t limit, tl_error *error, bool found) {
  tl_waiter *waiter = NULL;
  while ((waiter = pop_waiter(&semaphore->parked, limit)) ||
         (waiter = pop_waiter(&semaphore->watching, limit))) {
    waiter->found = found;
    end_wait(semaphore, waiter, error);
  }
  update_hold(semaphore);
}

static void raise_locked(tl_semaphore *semaphore, uint64_t value, bool found) {
  if (value > semaphore->value) {
    atomic_store_explicit(&semaphore->value, value, memory_order_release);
    release_waiters(semaphore, value, NULL, found);
  }
}

// Raises the value by completed promises, if one is of at least `least`, until it is `enough`.
static void poll_locked(tl_semaphore *semaphore, uint64_t least, uint64_t enough) {
  if (semaphore->value < enough) {
    raise_locked(semaphore, tl_promises_poll(&semaphore->promises, least, enough), true);
  }
}

bool tl_semaphore_poll(tl_semaphore *semaphore, uint64_t value) {
  if (semaphore->value < value) {
    tl_spin_lock(&semaphore->lock);
    poll_locked(semaphore, value, value);
    tl_spin_unlock(&semaphore->lock);
  }
  const bool reached = semaphore->value >= value;
  if (reached) {
    observe(semaphore, value);
  }
  return reached;
}

static void fail_locked(tl_semaphore *semaphore, tl_error *error) {
  if (semaphore->error) {
    return;
  }
  // A wait whose signal has completed is met, whether or not anybody has looked.
  poll_locked(semaphore, 0, UINT64_MAX);
  semaphore->error = tl_error_retain(error);
  release_waiters(semaphore, UINT64_MAX, error, false);
  TL_DLIST_EACH(link, &semaphore->stream_waiters) {
    tl_waiter *waiter = TL_CONTAINER(link, tl_waiter, link);
    if (waiter->node.key > semaphore->value) {
      waiter->notify(waiter, error);
    }
  }
}

static void fail(tl_semaphore *semaphore, tl_error *error) {
  tl_spin_lock(&semaphore->lock);
  fail_locked(semaphore, error);
  tl_spin_unlock(&semaphore->lock);
}

static tl_status check_signal_locked(tl_semaphore *semaphore, uint64_t value) {
  poll_locked(semaphore, value, value);
  if (semaphore->value >= value) {
    return TL_FAIL(TL_INVALID_STATE,
                   "cannot signal %" PRIu64 " on semaphore '%s': it has reached %" PRIu64, value,
                   tl_semaphore_name(semaphore), semaphore->value);
  }
  return TL_OK;
}

tl_status tl_semaphore_check_signal(tl_semaphore *semaphore, uint64_t value) {
  if (value > semaphore->value && value > semaphore->highest_promise) {
    return TL_OK;
  }
  tl_spin_lock(&semaphore->lock);
  const tl_status status = check_signal_locked(semaphore, value);
  tl_spin_unlock(&semaphore->lock);
  return status;
}

static bool is_foreign(const tl_waiter *waiter) {
  return waiter->fence.lane && waiter->fence.lane->owner != waiter->lane->owner;
}

// Lower promises are watched too, since their jobs hold references that a notification waits to see
// go. False if the watcher cannot start yet.
static bool start_watching(tl_semaphore *semaphore, tl_waiter *waiter) {
  bool held = true;
  if (!semaphore->holds_thread) {
    semaphore->holds_thread = true;
    held = tl_workers_hold();
    tl_promises_watch(&semaphore->promises);
  }
  waiter->state = TL_WAITER_WATCHING;
  tl_min_heap_insert(&semaphore->watching, &waiter->node);
  return held;
}

static bool shares_gpu(const tl_lane *lane, tl_fence fence) {
  return fence.lane->context->handle == lane->context->handle;
}

static void bind_waiter(tl_semaphore *semaphore, tl_waiter *waiter, tl_fence fence) {
  // A stream that waited for another GPU's event would run on, and succeed, if that GPU were lost.
  // So work stays parked until such a promise has been kept.
  if (!shares_gpu(waiter->lane, fence)) {
    (void)start_watching(semaphore, waiter);
    return;
  }
  waiter->fence = fence;
  if (is_foreign(waiter)) {
    tl_lanes_retain(fence.lane->owner);
  }
  waiter->state = TL_WAITER_STREAM_WAITING;
  tl_dlist_append(&semaphore->stream_waiters, &waiter->link);
  waiter->notify(waiter, NULL);
}

// Starts a wait. True if that already ended it.
static bool ends_at_once(tl_semaphore *semaphore, uint64_t value, tl_waiter *waiter) {
  waiter->node.key = value;
  waiter->state = TL_WAITER_IDLE;
  waiter->found = false;
  waiter->fence = (tl_fence){0};
  if (!semaphore->error && semaphore->value < value) {
    return false;
  }
  end_wait(semaphore, waiter, semaphore->error);
  return true;
}

// The cheapest promise of at least `value` for `lane` to wait for: one that it is already after, or
// else the lowest. The search is short, so that a wait costs the same however many are in flight.
static const tl_promise *choose_promise(tl_semaphore *semaphore, uint64_t value,
                                        const tl_lane *lane, bool own_gpu_only) {
  tl_promises *promises = &semaphore->promises;
  const tl_promise *first = tl_promises_find(promises, value);
  while (own_gpu_only && first && !shares_gpu(lane, first->fence)) {
    first = tl_promises_next(promises, first);
  }
  const tl_promise *promise = first;
  for (int looks = 0; looks < 8 && promise;
       ++looks, promise = tl_promises_next(promises, promise)) {
    if (tl_lane_is_after(lane, promise->fence) &&
        (!own_gpu_only || shares_gpu(lane, promise->fence))) {
      return promise;
    }
  }
  return first;
}

void tl_semaphore_stream_wait(tl_semaphore *semaphore, uint64_t value, tl_waiter *waiter) {
  tl_spin_lock(&semaphore->lock);
  if (!ends_at_once(semaphore, value, waiter)) {
    const tl_promise *promise =
        choose_promise(semaphore, value, waiter->lane, waiter->own_gpu_only);
    if (promise) {
      bind_waiter(semaphore, waiter, promise->fence);
    } else {
      waiter->state = TL_WAITER_PARKED;
      tl_min_heap_insert(&semaphore->parked, &waiter->node);
    }
  }
  tl_spin_unlock(&semaphore->lock);
}

tl_status tl_semaphore_check_issued(tl_semaphore *semaphore, uint64_t value, const tl_lane *lane) {
  tl_spin_lock(&semaphore->lock);
  bool issued = semaphore->error || choose_promise(semaphore, value, lane, true);
  if (!issued) {
    poll_locked(semaphore, value, value);
    issued = semaphore->value >= value;
  }
  tl_spin_unlock(&semaphore->lock);
  return issued ? TL_OK
                : TL_FAIL(TL_NOT_READY,
                          "no signal of %" PRIu64 " on semaphore '%s' has been issued on this GPU",
                          value, tl_semaphore_name(semaphore));
}

tl_status tl_semaphore_watch(tl_semaphore *semaphore, uint64_t value, tl_waiter *waiter) {
  tl_status status = TL_OK;
  tl_spin_lock(&semaphore->lock);
  poll_locked(semaphore, value, value);
  if (!ends_at_once(semaphore, value, waiter) && !start_watching(semaphore, waiter)) {
    tl_semaphore_cancel_locked(semaphore, waiter);
    status = TL_FAIL(TL_OUT_OF_MEMORY, "could not start a thread to watch the GPU");
  }
  tl_spin_unlock(&semaphore->lock);
  return status;
}

void tl_semaphore_cancel_locked(tl_semaphore *semaphore, tl_waiter *waiter) {
  if (waiter->state == TL_WAITER_PARKED) {
    tl_min_heap_remove(&semaphore->parked, &waiter->node);
  } else if (waiter->state == TL_WAITER_WATCHING) {
    tl_min_heap_remove(&semaphore->watching, &waiter->node);
    update_hold(semaphore);
  } else if (waiter->state == TL_WAITER_STREAM_WAITING) {
    tl_dlist_remove(&waiter->link);
    if (is_foreign(waiter)) {
      tl_lanes_release(waiter->fence.lane->owner);
    }
  }
  waiter->state = TL_WAITER_IDLE;
}

void tl_semaphore_cancel(tl_semaphore *semaphore, tl_waiter *waiter) {
  tl_spin_lock(&semaphore->lock);
  tl_semaphore_cancel_locked(semaphore, waiter);
  tl_spin_unlock(&semaphore->lock);
}

void tl_semaphore_promise(tl_semaphore *semaphore, tl_promise *promise) {
  if (semaphore->checker) {
    semaphore->checker->note_signal(promise->fence.lane->stream, semaphore->signal_log,
                                    promise->value);
  }
  tl_spin_lock(&semaphore->lock);
  if (tl_fence_seen(promise->fence)) {
    raise_locked(semaphore, promise->value, false);
  }
  if (semaphore->watching.least) {
    (void)tl_fence_watch(promise->fence);
  }
  tl_promises_add(&semaphore->promises, promise);
  if (promise->value > semaphore->highest_promise) {
    atomic_store_explicit(&semaphore->highest_promise, promise->value, memory_order_relaxed);
  }
  tl_waiter *waiter = NULL;
  while ((waiter = pop_waiter(&semaphore->parked, promise->value))) {
    bind_waiter(semaphore, waiter, promise->fence);
  }
  tl_spin_unlock(&semaphore->lock);
}

// True if it was in flight.
static bool withdraw(tl_semaphore *semaphore, tl_promise *promise) {
  const bool in_flight = !tl_dlist_empty(&promise->link);
  if (in_flight) {
    tl_promises_remove(&semaphore->promises, promise);
  }
  return in_flight;
}

void tl_semaphore_keep(tl_semaphore *semaphore, tl_promise *promise) {
  tl_spin_lock(&semaphore->lock);
  if (withdraw(semaphore, promise)) {
    raise_locked(semaphore, promise->value, true);
  }
  tl_spin_unlock(&semaphore->lock);
}

void tl_semaphore_break(tl_semaphore *semaphore, tl_promise *promise, tl_error *error) {
  tl_spin_lock(&semaphore->lock);
  (void)withdraw(semaphore, promise);
  fail_locked(semaphore, error);
  tl_spin_unlock(&semaphore->lock);
}

static void fail_with_device(tl_task *task) {
  tl_semaphore *semaphore = TL_CONTAINER(task, tl_semaphore, task);
  fail(semaphore, semaphore->home->context->lost);
  tl_semaphore_release_deferred(semaphore);
}

static void on_loss(tl_loss_listener *listener) {
  tl_semaphore *semaphore = TL_CONTAINER(listener, tl_semaphore, listener);
  if (tl_try_ref(&semaphore->refs)) {
    tl_defer(&semaphore->task, fail_with_device);
  }
}

tl_semaphore *tl_semaphore_of_listener(tl_loss_listener *listener) {
  return listener->notify == on_loss ? TL_CONTAINER(listener, tl_semaphore, listener) : NULL;
}

static void destroy(tl_task *task) {
  tl_semaphore *semaphore = TL_CONTAINER(task, tl_semaphore, task);
  tl_context_unlisten(semaphore->home->context, &semaphore->listener);
  // A sweep of descriptors may be here, with no reference.
  tl_spin_lock(&semaphore->lock);
  const bool watched = semaphore->watching.least;
  tl_spin_unlock(&semaphore->lock);
  if (watched) {
    tl_error *error = tl_error_capture(TL_FAIL(
        TL_CANCELLED, "semaphore '%s' was released at %" PRIu64 ", before the value was reached",
        tl_semaphore_name(semaphore), semaphore->value));
    fail(semaphore, error);
    tl_error_release(error);
  }
  if (semaphore->signal_log) {
    semaphore->checker->free_signal_log(semaphore->signal_log);
  }
  tl_lanes_release(semaphore->home);
  tl_error_release(semaphore->error);
  tl_free(semaphore);
}

void tl_semaphore_release_deferred(tl_semaphore *semaphore) {
  if (semaphore && tl_unref(&semaphore->refs)) {
    tl_defer(&semaphore->task, destroy);
  }
}

tl_status tl_semaphore_new(tl_lanes *home, const tl_semaphore_options *options,
                           tl_semaphore **out_semaphore) {
  tl_semaphore_options chosen;
  TL_TRY(TL_READ_STRUCT(tl_semaphore_options, initial_value, options, &chosen));
  tl_semaphore *semaphore = tl_calloc(1, sizeof *semaphore);
  if (!semaphore) {
    return TL_NO_HOST_MEMORY("a semaphore");
  }
  atomic_init(&semaphore->refs, 1);
  atomic_init(&semaphore->value, chosen.initial_value);
  semaphore->home = tl_lanes_retain(home);
  if ((semaphore->checker = home->context->driver->checker)) {
    semaphore->signal_log = semaphore->checker->new_signal_log(chosen.initial_value);
  }
  tl_copy_label(semaphore->label, chosen.label);
  tl_promises_init(&semaphore->promises);
  tl_dlist_init(&semaphore->stream_waiters);
  tl_dlist_init(&semaphore->listener.link);
  semaphore->listener.notify = on_loss;
  const tl_status status = tl_context_listen(home->context, &semaphore->listener);
  if (status != TL_OK) {
    tl_semaphore_release_deferred(semaphore);
    return status;
  }
  *out_semaphore = semaphore;
  return TL_OK;
}

void tl_semaphore_retain(tl_semaphore *semaphore) {
  if (semaphore) {
    tl_ref(&semaphore->refs);
  }
}

void tl_semaphore_release(tl_semaphore *semaphore) {
  if (tl_is_forked_child) {
    return;
  }
  tl_semaphore_release_deferred(semaphore);
  tl_run_deferred();
}

// A call that raises or fails the value holds a reference of its own: whoever it wakes may release
// the caller's at once.
static tl_status end_call(tl_semaphore *semaphore, tl_status status) {
  tl_semaphore_release_deferred(semaphore);
  return tl_return(status);
}

tl_status tl_semaphore_query(tl_semaphore *semaphore, uint64_t *out_value) {
  TL_REQUIRE(semaphore);
  TL_REQUIRE(out_value);
  tl_ref(&semaphore->refs);
  tl_spin_lock(&semaphore->lock);
  poll_locked(semaphore, 0, UINT64_MAX);
  tl_spin_unlock(&semaphore->lock);
  // The poll may have found the device lost.
  tl_run_deferred();
  *out_value = semaphore->value;
  observe(semaphore, *out_value);
  return end_call(semaphore, tl_error_report(semaphore->error));
}

static tl_status raise_from_host(tl_semaphore *semaphore, uint64_t value) {
  tl_ref(&semaphore->refs);
  tl_spin_lock(&semaphore->lock);
  const tl_status status =
      semaphore->error ? tl_error_report(semaphore->error) : check_signal_locked(semaphore, value);
  if (status == TL_OK) {
    if (semaphore->checker) {
      semaphore->checker->note_signal(NULL, semaphore->signal_log, value);
    }
    raise_locked(semaphore, value, false);
  }
  tl_spin_unlock(&semaphore->lock);
  return end_call(semaphore, status);
}

tl_status tl_semaphore_signal(tl_semaphore *semaphore, uint64_t value) {
  TL_REQUIRE(semaphore);
  if (!tl_profiler_is_on()) {
    return raise_from_host(semaphore, value);
  }
  tl_points_text text;
  tl_profiler_begin("signal", tl_points_describe(&(tl_point){semaphore, value}, 1, &text), NULL);
  const tl_status status = raise_from_host(semaphore, value);
  tl_profiler_end_with(status);
  return status;
}

tl_status tl_semaphore_fail(tl_semaphore *semaphore, tl_status status, const char *message) {
  TL_REQUIRE(semaphore);
  if (!tl_status_is_known(status) || status == TL_OK || status == TL_TIMEOUT ||
      status == TL_NOT_READY) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "a semaphore cannot fail with status %s (%d)",
                   tl_status_name(status), (int)status);
  }
  tl_error *error =
      tl_error_capture(message ? TL_FAIL(status, "%s", message)
                               : TL_FAIL(status, "semaphore '%s' was failed by the host",
                                         tl_semaphore_name(semaphore)));
  tl_ref(&semaphore->refs);
  fail(semaphore, error);
  tl_error_release(error);
  return end_call(semaphore, TL_OK);
}
