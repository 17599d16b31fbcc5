// Timeline semaphores: a 64-bit value that only rises, signalled and awaited by hosts and queues.
#ifndef TIDELINE_SEMAPHORE_H_
#define TIDELINE_SEMAPHORE_H_

#include "tideline/status.h"

typedef struct tl_semaphore_options {
  size_t struct_size;
  const char *label;
  uint64_t initial_value;
} tl_semaphore_options;

// The semaphore works with the queues of every device, and fails if `device` is lost.
TL_API tl_status tl_semaphore_create(tl_device *device, const tl_semaphore_options *options,
                                     tl_semaphore **out_semaphore);
TL_API void tl_semaphore_retain(tl_semaphore *semaphore);
TL_API void tl_semaphore_release(tl_semaphore *semaphore);

// The highest completed signal. A failed semaphore gives its error, and still writes the value.
TL_API tl_status tl_semaphore_query(tl_semaphore *semaphore, uint64_t *out_value);

// Raises the value, and issues the work that this releases; in legacy sync it blocks until that
// work has finished, and otherwise only while the driver's queue for that work is full. See
// TL_QUEUE_ISOLATED.
// TL_INVALID_STATE at or below the value reached. A failed semaphore gives its error.
TL_API tl_status tl_semaphore_signal(tl_semaphore *semaphore, uint64_t value);

// Fails the semaphore and all work that still waits for it. `status` must not be TL_OK, TL_TIMEOUT
// or TL_NOT_READY. The first failure is final: a later one returns TL_OK and changes nothing.
TL_API tl_status tl_semaphore_fail(tl_semaphore *semaphore, tl_status status, const char *message);

// Blocks until the value is at least `value`, and consumes nothing. Gives TL_TIMEOUT, or the error
// of a failed semaphore whatever its value.
TL_API tl_status tl_semaphore_wait(tl_semaphore *semaphore, uint64_t value, uint64_t timeout_ns);

// The same for every point. The failure of a point that is still awaited ends the wait at once. An
// empty list succeeds.
TL_API tl_status tl_semaphore_wait_all(const tl_point *points, size_t count, uint64_t timeout_ns);

// The same for one of the points. `out_index`, which may be NULL, gets the point that was reached
// or has failed. An empty list succeeds, with index 0.
TL_API tl_status tl_semaphore_wait_any(const tl_point *points, size_t count, uint64_t timeout_ns,
                                       size_t *out_index);

// `message` is empty with TL_OK, and valid until the callback returns.
typedef void (*tl_callback)(void *user_data, tl_status status, const char *message);

// Calls back exactly once: when the value is reached, when the semaphore fails, or with
// TL_CANCELLED when its last reference goes. The callbacks of a device run one after another on a
// thread of the library, outside its locks. They may call anything, but must not wait for a later
// callback. tl_device_close() waits for those that are due, unless a callback calls it. After the
// close they run inside the call that makes them due.
TL_API tl_status tl_semaphore_notify(tl_semaphore *semaphore, uint64_t value, tl_callback callback,
                                     void *user_data);

// Opens a descriptor that becomes readable at the same moments, for poll, epoll or io_uring. Query
// the semaphore for the outcome. The caller closes it, at any time.
TL_API tl_status tl_semaphore_open_fd(tl_semaphore *semaphore, uint64_t value, int *out_fd);

#endif  // TIDELINE_SEMAPHORE_H_
