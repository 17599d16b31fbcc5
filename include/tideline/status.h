// Status codes and error messages.
#ifndef TIDELINE_STATUS_H_
#define TIDELINE_STATUS_H_

#include "tideline/types.h"

typedef enum tl_status {
  TL_OK = 0,
  TL_INVALID_ARGUMENT = 1,  // Wrong whatever the state.
  TL_OUT_OF_RANGE = 2,      // A range outside its buffer, or a size that overflows.
  TL_INVALID_STATE = 3,     // Wrong now: a freed buffer, a value already reached, a closed device.
  TL_OUT_OF_MEMORY = 4,     // On the host, on the device, or in a budget.
  TL_TIMEOUT = 5,
  TL_NOT_READY = 6,    // The buffer's alloc has not been issued yet.
  TL_UNAVAILABLE = 7,  // No driver, or no such GPU.
  TL_UNSUPPORTED = 8,  // This device or driver cannot do it.
  TL_CANCELLED = 9,    // The work was still parked when it was cancelled or its device closed.
  TL_ABORTED = 10,     // For the caller's own failures: see tl_semaphore_fail().
  TL_DEVICE_LOST = 11,
  TL_DRIVER_ERROR = 12,  // The driver refused a call, and the device still works.
  TL_IO_ERROR = 13,      // A file could not be written.
} tl_status;

// The code's name, such as "OUT_OF_MEMORY". Never NULL.
TL_API const char *tl_status_name(tl_status status);

// The message of the last call on this thread that did not return TL_OK. Never NULL, and valid
// until this thread's next call into the library.
TL_API const char *tl_last_error(void);

#endif  // TIDELINE_STATUS_H_
