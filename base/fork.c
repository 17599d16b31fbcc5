#include "base/fork.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/status.h"

bool tl_is_forked_child;

static atomic_int contexts;

static void mark_child(void) { tl_is_forked_child = contexts > 0; }

__attribute__((constructor)) static void watch_forks(void) {
  (void)pthread_atfork(NULL, NULL, mark_child);
}

void tl_fork_count_context(int change) { contexts += change; }

tl_status tl_fork_refuse(void) {
  return TL_FAIL(TL_INVALID_STATE,
                 "this process was forked while a device was open, so it can only release handles; "
                 "start it with exec, or fork before the device is opened");
}
