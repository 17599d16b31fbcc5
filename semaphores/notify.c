// Completion callbacks and pollable descriptors, for event loops.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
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
  tl_callback callback;
  void *user_data;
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
  tl_workers_post(pending->workers, TL_SERIES_CALLBACKS, &pending->task, call_back);
}

// After a success the waiter may already be gone.
static tl_status start(tl_semaphore *semaphore, uint64_t value, tl_waiter *waiter) {
  // A callback may release the caller's reference before this call is over.
  tl_ref(&semaphore->refs);
  const tl_status status = tl_semaphore_watch(semaphore, value, waiter);
  tl_semaphore_release_deferred(semaphore);
  return status;
}

tl_status tl_semaphore_notify(tl_semaphore *semaphore, uint64_t value, tl_callback callback,
                              void *user_data) {
  TL_REQUIRE(semaphore);
  TL_REQUIRE(callback);
  notification *pending = tl_malloc(sizeof *pending);
  if (!pending) {
    return TL_NO_HOST_MEMORY("a notification");
  }
  *pending = (notification){.waiter = {.notify = post_callback, .who = "a callback"},
                            .workers = semaphore->home->workers,
                            .callback = callback,
                            .user_data = user_data};
  const tl_status status = start(semaphore, value, &pending->waiter);
  if (status != TL_OK) {
    tl_free(pending);
  }
  return tl_return(status);
}

// ---- Descriptors ----

// The caller has one end of a pair of datagram sockets, which polls and reads as an eventfd does.
// Unlike an eventfd, it lets the library find out that every copy of that end has been closed:
// connecting to its name again is then refused.
typedef struct descriptor {
  tl_waiter waiter;
  tl_semaphore *semaphore;  // It cannot end while this is among `descriptors`.
  tl_dlist link;
  int own_end;
  struct sockaddr_un name;
} descriptor;

// Those of the whole process, since its limit on descriptors is.
static struct {
  pthread_mutex_t lock;  // Guards the rest. Taken after a semaphore's.
  tl_dlist all;
  size_t until_sweep;
} descriptors = {PTHREAD_MUTEX_INITIALIZER, {&descriptors.all, &descriptors.all}, 0};

static void destroy_locked(descriptor *pending) {
  tl_dlist_remove(&pending->link);
  close(pending->own_end);
  tl_free(pending);
}

static void destroy(descriptor *pending) {
  pthread_mutex_lock(&descriptors.lock);
  destroy_locked(pending);
  pthread_mutex_unlock(&descriptors.lock);
}

static void make_readable(tl_waiter *waiter, tl_error *error) {
  (void)error;
  descriptor *pending = TL_CONTAINER(waiter, descriptor, waiter);
  pthread_mutex_lock(&descriptors.lock);  // A sweep may be connecting this socket again.
  (void)send(pending->own_end, &(uint64_t){1}, sizeof(uint64_t), MSG_NOSIGNAL);
  destroy_locked(pending);
  pthread_mutex_unlock(&descriptors.lock);
}

// Against the order of locks, so one whose semaphore is in use is left for the next sweep.
static bool forget_if_closed(descriptor *pending) {
  tl_semaphore *semaphore = pending->semaphore;
  if (connect(pending->own_end, (const struct sockaddr *)&pending->name, sizeof pending->name) ==
          0 ||
      errno != ECONNREFUSED || !tl_spin_try_lock(&semaphore->lock)) {
    return false;
  }
  const bool forgets = pending->waiter.state == TL_WAITER_WATCHING;
  if (forgets) {
    tl_semaphore_cancel_locked(semaphore, &pending->waiter);
    destroy_locked(pending);
  }
  tl_spin_unlock(&semaphore->lock);
  return forgets;
}

// Forgets the descriptors that the caller has closed, each time that their number has doubled.
static void sweep(bool now) {
  pthread_mutex_lock(&descriptors.lock);
  if (now || descriptors.until_sweep-- == 0) {
    descriptors.until_sweep = 0;
    TL_DLIST_EACH(link, &descriptors.all) {
      descriptors.until_sweep += !forget_if_closed(TL_CONTAINER(link, descriptor, link));
    }
  }
  pthread_mutex_unlock(&descriptors.lock);
}

// The name is abstract, and only the other end can send to it. It is random, because containers can
// share such names without sharing process ids.
static bool name_socket(int end, struct sockaddr_un *name) {
  uint64_t unique[2];
  if (getentropy(unique, sizeof unique) != 0) {
    return false;
  }
  name->sun_family = AF_UNIX;
  (void)snprintf(name->sun_path + 1, sizeof name->sun_path - 1,
                 "tideline-%016" PRIx64 "%016" PRIx64, unique[0], unique[1]);
  return bind(end, (const struct sockaddr *)name, sizeof *name) == 0;
}

static tl_status open_pair(descriptor *pending, int *out_fd) {
  int ends[2];
  const int type = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  sweep(false);
  if (socketpair(AF_UNIX, type, 0, ends) != 0) {
    sweep(true);
    if (socketpair(AF_UNIX, type, 0, ends) != 0) {
      return TL_FAIL(TL_OUT_OF_MEMORY, "could not open a file descriptor (errno %d)", errno);
    }
  }
  if (!name_socket(ends[0], &pending->name)) {
    tl_set_message("could not name a socket (errno %d)", errno);
    close(ends[0]);
    close(ends[1]);
    return TL_OUT_OF_MEMORY;
  }
  *out_fd = ends[0];
  pending->own_end = ends[1];
  return TL_OK;
}

tl_status tl_semaphore_open_fd(tl_semaphore *semaphore, uint64_t value, int *out_fd) {
  TL_REQUIRE(semaphore);
  TL_REQUIRE(out_fd);
  descriptor *pending = tl_calloc(1, sizeof *pending);
  int theirs = -1;
  tl_status status = pending ? open_pair(pending, &theirs) : TL_NO_HOST_MEMORY("a descriptor");
  if (status != TL_OK) {
    tl_free(pending);
    return status;
  }
  pending->waiter = (tl_waiter){.notify = make_readable, .who = "a descriptor"};
  pending->semaphore = semaphore;
  pthread_mutex_lock(&descriptors.lock);
  tl_dlist_append(&descriptors.all, &pending->link);
  pthread_mutex_unlock(&descriptors.lock);
  if ((status = start(semaphore, value, &pending->waiter)) == TL_OK) {
    *out_fd = theirs;
  } else {
    close(theirs);
    destroy(pending);
  }
  return tl_return(status);
}
