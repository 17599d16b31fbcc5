#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/refcount.h"
#include "base/text.h"

struct tl_error {
  tl_refcount refs;
  tl_status status;
  const char *message;  // Follows the struct, except in the fallbacks.
  bool contained;
};

#define STATUSES(X)   \
  X(OK)               \
  X(INVALID_ARGUMENT) \
  X(OUT_OF_RANGE)     \
  X(INVALID_STATE)    \
  X(OUT_OF_MEMORY)    \
  X(TIMEOUT)          \
  X(NOT_READY)        \
  X(UNAVAILABLE)      \
  X(UNSUPPORTED)      \
  X(CANCELLED)        \
  X(ABORTED)          \
  X(DEVICE_LOST)      \
  X(DRIVER_ERROR)     \
  X(IO_ERROR)

#define NAME(code) [TL_##code] = #code,
static const char *const names[] = {STATUSES(NAME)};
enum { STATUS_COUNT = sizeof names / sizeof names[0] };

// Each holds a reference to itself, so none is ever freed.
#define FALLBACK(code) \
  [TL_##code] = {1, TL_##code, #code " (no host memory to keep the message)", false},
static tl_error fallbacks[] = {STATUSES(FALLBACK)};

static _Thread_local char message[TL_MESSAGE_SIZE];

bool tl_status_is_known(tl_status status) { return (unsigned)status < STATUS_COUNT; }

const char *tl_status_name(tl_status status) {
  return tl_status_is_known(status) ? names[status] : "UNKNOWN";
}

const char *tl_last_error(void) { return message; }

void tl_set_message(const char *format, ...) {
  char text[TL_MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  tl_make_printable(text);
  memcpy(message, text, strlen(text) + 1);
}

static tl_error *capture(tl_error *fallback) {
  const size_t size = strlen(message) + 1;
  tl_error *error = tl_malloc(sizeof *error + size);
  if (!error) {
    return tl_error_retain(fallback);
  }
  atomic_init(&error->refs, 1);
  error->status = fallback->status;
  error->contained = fallback->contained;
  error->message = memcpy(error + 1, message, size);
  return error;
}

tl_error *tl_error_capture(tl_status status) { return capture(&fallbacks[status]); }

tl_error *tl_error_capture_cancellation(void) {
  static tl_error fallback = {1, TL_CANCELLED, "a submission was cancelled", true};
  return capture(&fallback);
}

bool tl_error_is_contained(const tl_error *error) { return error->contained; }

tl_error *tl_error_retain(tl_error *error) {
  if (error) {
    tl_ref(&error->refs);
  }
  return error;
}

void tl_error_release(tl_error *error) {
  if (error && tl_unref(&error->refs)) {
    tl_free(error);
  }
}

const char *tl_error_message(const tl_error *error) { return error->message; }

tl_status tl_error_report(const tl_error *error) {
  return error ? TL_FAIL(error->status, "%s", error->message) : TL_OK;
}
