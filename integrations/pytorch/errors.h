// The allocator's messages, and the checks that every call makes.
#ifndef INTEGRATIONS_PYTORCH_ERRORS_H_
#define INTEGRATIONS_PYTORCH_ERRORS_H_

#include "tideline/tideline.h"

enum { TORCH_MAX_DEVICES = 128 };  // PyTorch's device index is a signed byte.

__attribute__((format(printf, 2, 3))) tl_status torch_fail(tl_status status, const char *format,
                                                           ...);

// Passes on a status of the library, with its message.
tl_status torch_relay(tl_status status, const char *action, int device);
tl_status torch_no_host_memory(void);

// A forked child inherits tensors, and perhaps a locked mutex, but no usable CUDA context. Forks
// are noticed from the first call of torch_watch_forks() on.
void torch_watch_forks(void);
bool torch_is_forked(void);
tl_status torch_check_process(void);
tl_status torch_check_device(int device);  // And the process.

#endif  // INTEGRATIONS_PYTORCH_ERRORS_H_
