// Completion callbacks and pollable descriptors, for event loops.
#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "semaphores/semaphore.h"

// It does not retain its semaphore, whose destruction cancels it: nothing else could end a wait on
// a semaphore that nobody can signal any more.
typedef struct notification {
  tl_waiter waiter;
  tl_task task;
  tl_workers *workers;  // Used only while the semaphore is locked.
  tl_error *error;
  tl_callback callback;  // NULL for a descriptor.
  void *user_data;
  int descriptor;  // The library's own duplicate, so that the caller may close theirs at any time.
} notification;

static void call_back(tl_task *task) {
  notification *pending = TL_CONTAINER(task, notification, task);
  const tl_status status = tl_error_report(pending->error);
  pending->callback(pending->user_data, status,
                    pending->error ? tl_error_message(pending->error) : "");
  tl_error_release(pending->error);
  tl_free(pending);
}

static void post_callback(tl_waiter *waiter, tl_error *error) {
  notification *pending = TL_CONTAINER(waiter, notification, waiter);
  pending->error = tl_error_retain(error);
  tl_workers_post_serial(pending->workers, TL_SERIAL_CALLBACKS, &pending->task, call_back);
}

static void make_readable(tl_waiter *waiter, tl_error *error) {
  (void)error;
  notification *pending = TL_CONTAINER(waiter, notification, waiter);
  (void)eventfd_write(pending->descriptor, 1);
  close(pending->descriptor);
  tl_free(pending);
}

// On success the notification may already be gone.
static tl_status start(tl_semaphore *semaphore, uint64_t value, notification wanted) {
  notification *pending = tl_malloc(sizeof *pending);
  if (!pending) {
    return TL_NO_HOST_MEMORY("a notification");
  }
  *pending = wanted;
  pending->workers = semaphore->home->workers;
  // A callback may release the caller's reference before this call is over.
  tl_ref(&semaphore->refs);
  const tl_status status = tl_semaphore_watch(semaphore, value, &pending->waiter);
  tl_semaphore_release_deferred(semaphore);
  if (status != TL_OK) {
    tl_free(pending);
  }
  return tl_return(status);
}

tl_status tl_semaphore_notify(tl_semaphore *semaphore, uint64_t value, tl_callback callback,
                              void *user_data) {
  TL_REQUIRE(semaphore);
  TL_REQUIRE(callback);
  return start(semaphore, value,
               (notification){.waiter = {.notify = post_callback, .who = "a callback"},
                              .callback = callback,
                              .user_data = user_data});
}

tl_status tl_semaphore_open_fd(tl_semaphore *semaphore, uint64_t value, int *out_fd) {
  TL_REQUIRE(semaphore);
  TL_REQUIRE(out_fd);
  const int theirs = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  const int ours = theirs < 0 ? -1 : fcntl(theirs, F_DUPFD_CLOEXEC, 0);
  const tl_status status =
      ours < 0 ? TL_FAIL(TL_OUT_OF_MEMORY, "could not open a file descriptor (errno %d)", errno)
               : start(semaphore, value,
                       (notification){.waiter = {.notify = make_readable, .who = "a descriptor"},
                                      .descriptor = ours});
  if (status == TL_OK) {
    *out_fd = theirs;
    return TL_OK;
  }
  if (ours >= 0) {
    close(ours);
  }
  if (theirs >= 0) {
    close(theirs);
  }
  return status;
}
