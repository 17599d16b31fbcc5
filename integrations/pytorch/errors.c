#include "integrations/pytorch/errors.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "integrations/pytorch/allocator.h"

static _Thread_local char message[1024];
static bool forked;

const char *tl_torch_last_error(void) { return message; }

tl_status torch_fail(tl_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

// Programs that retry with a smaller batch look for the first words.
tl_status torch_relay(tl_status status, const char *action, int device) {
  return status == TL_OK ? TL_OK
                         : torch_fail(status, "%sTideline could not %s on GPU %d: %s",
                                      status == TL_OUT_OF_MEMORY ? "CUDA out of memory. " : "",
                                      action, device, tl_last_error());
}

tl_status torch_no_host_memory(void) {
  return torch_fail(TL_OUT_OF_MEMORY, "Tideline's allocator is out of host memory");
}

static void mark_forked(void) { forked = true; }
static void add_fork_handler(void) { (void)pthread_atfork(NULL, NULL, mark_forked); }

void torch_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, add_fork_handler);
}

bool torch_is_forked(void) { return forked; }

tl_status torch_check_process(void) {
  return forked ? torch_fail(
                      TL_UNSUPPORTED,
                      "Tideline cannot use CUDA in a forked process; use the 'spawn' start method")
                : TL_OK;
}

tl_status torch_check_device(int device) {
  return device >= 0 && device < TORCH_MAX_DEVICES
             ? torch_check_process()
             : torch_fail(TL_INVALID_ARGUMENT, "Tideline has no GPU with index %d", device);
}
