// Deadlines on the monotonic clock, and the ways to wait for one.
#ifndef BASE_CLOCK_H_
#define BASE_CLOCK_H_

#include <pthread.h>

#include "tideline/types.h"

uint64_t tl_now_ns(void);

// TL_FOREVER stays TL_FOREVER.
uint64_t tl_deadline(uint64_t timeout_ns);

void tl_cond_init(pthread_cond_t *cond);

// False once the deadline has passed.
bool tl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline);

// False if the mutex is still held at the deadline, or a millisecond from now if that is later.
bool tl_mutex_lock_until(pthread_mutex_t *mutex, uint64_t deadline);

// The short spin before a sleep, which costs tens of microseconds to wake from.
typedef struct tl_spinner {
  uint64_t start, end;
} tl_spinner;

tl_spinner tl_spinner_start(uint64_t deadline);

// Pauses. False when it is time to sleep instead.
bool tl_spinner_again(const tl_spinner *spinner);

// Sleeps between two polls of something that has been awaited since `start`: for a 64th of that
// time, and 2 ms at most. False, without sleeping, once the deadline has passed.
bool tl_nap(uint64_t start, uint64_t deadline);
uint64_t tl_nap_length(uint64_t waited_ns);

#endif  // BASE_CLOCK_H_
