#include "base/clock.h"

#include <errno.h>
#include <sched.h>
#include <time.h>

#include "base/math.h"

enum { NS_PER_S = 1000000000, SPIN_NS = 200000, YIELD_AFTER_NS = 20000 };
enum { NAP_FRACTION = 64, SHORTEST_NAP_NS = 10000, LONGEST_NAP_NS = 2000000 };
enum { LATE_YIELD_NS = 1000000 };

uint64_t tl_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t tl_deadline(uint64_t timeout_ns) {
  uint64_t deadline = TL_FOREVER;
  if (timeout_ns == TL_FOREVER || __builtin_add_overflow(tl_now_ns(), timeout_ns, &deadline)) {
    return TL_FOREVER;
  }
  return deadline;
}

void tl_cond_init(pthread_cond_t *cond) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(cond, &attributes);
  pthread_condattr_destroy(&attributes);
}

bool tl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline) {
  if (deadline == TL_FOREVER) {
    pthread_cond_wait(cond, mutex);
    return true;
  }
  const struct timespec until = {(time_t)(deadline / NS_PER_S), (long)(deadline % NS_PER_S)};
  return pthread_cond_timedwait(cond, mutex, &until) != ETIMEDOUT;
}

// pthread_mutex_timedlock() would follow the wall clock, which can jump.
bool tl_mutex_lock_until(pthread_mutex_t *mutex, uint64_t deadline) {
  if (deadline == TL_FOREVER) {
    pthread_mutex_lock(mutex);
    return true;
  }
  const uint64_t start = tl_now_ns();
  const tl_spinner spinner = tl_spinner_start(TL_FOREVER);
  while (pthread_mutex_trylock(mutex) != 0) {
    if (!tl_spinner_again(&spinner) && !tl_nap(start, tl_max(deadline, start + NS_PER_S / 1000))) {
      return false;
    }
  }
  return true;
}

tl_spinner tl_spinner_start(uint64_t deadline) {
  const uint64_t now = tl_now_ns();
  return (tl_spinner){now, tl_min(deadline, now + SPIN_NS)};
}

// On a core that a busy thread shares, a yield costs a whole time slice. So after a late one, this
// thread goes without for long enough that yields delay it no more than naps do.
static void yield_unless_costly(uint64_t now) {
  static _Thread_local uint64_t paused_until;
  if (now >= paused_until) {
    sched_yield();
    const uint64_t taken = tl_now_ns() - now;
    if (taken > LATE_YIELD_NS) {
      paused_until = now + taken + tl_min(taken * NAP_FRACTION, NS_PER_S);
    }
  }
}

bool tl_spinner_again(const tl_spinner *spinner) {
  const uint64_t now = tl_now_ns();
  if (now >= spinner->end) {
    return false;
  }
  if (now - spinner->start > YIELD_AFTER_NS) {
    yield_unless_costly(now);
  }
  return true;
}

uint64_t tl_nap_length(uint64_t waited_ns) {
  return tl_min(tl_max(waited_ns / NAP_FRACTION, SHORTEST_NAP_NS), LONGEST_NAP_NS);
}

bool tl_nap(uint64_t start, uint64_t deadline) {
  const uint64_t now = tl_now_ns();
  if (now >= deadline) {
    return false;
  }
  const uint64_t length = tl_min(tl_nap_length(now - start), deadline - now);
  nanosleep(&(struct timespec){.tv_nsec = (long)length}, NULL);
  return true;
}
