// Reporting errors: a per-thread message for refusals, and a shared object for errors that travel.
#ifndef BASE_STATUS_H_
#define BASE_STATUS_H_

#include "base/fork.h"
#include "base/inline.h"
#include "tideline/status.h"

#define TL_MESSAGE_SIZE 768

#define TL_TRY(expression)                       \
  do {                                           \
    const tl_status tried_status = (expression); \
    if (TL_UNLIKELY(tried_status != TL_OK)) {    \
      return tried_status;                       \
    }                                            \
  } while (0)

// Sets this thread's message. The arguments may include tl_last_error().
__attribute__((format(printf, 1, 2), cold)) void tl_set_message(const char *format, ...);

// Sets the message and evaluates to `status`. A macro, so that analysers see the value.
#define TL_FAIL(status, ...) (tl_set_message(__VA_ARGS__), (status))

// Every public call that gives a status starts with this, or with TL_REQUIRE().
#define TL_REFUSE_IN_CHILD() TL_TRY(TL_UNLIKELY(tl_is_forked_child) ? tl_fork_refuse() : TL_OK)

// The same, and refuses a NULL argument of the enclosing function, by name.
#define TL_REQUIRE(argument)                                                      \
  do {                                                                            \
    TL_REFUSE_IN_CHILD();                                                         \
    if (!(argument)) {                                                            \
      return TL_FAIL(TL_INVALID_ARGUMENT, "%s: %s is NULL", __func__, #argument); \
    }                                                                             \
  } while (0)

bool tl_status_is_known(tl_status status);

// An immutable, reference-counted status and message.
typedef struct tl_error tl_error;

// Captures this thread's message. Never NULL: with no memory it keeps the status alone.
tl_error *tl_error_capture(tl_status status);

// The same for TL_CANCELLED, which is *contained*: it fails the work that needs the cancelled work,
// and never a queue.
tl_error *tl_error_capture_cancellation(void);
bool tl_error_is_contained(const tl_error *error);

tl_error *tl_error_retain(tl_error *error);
void tl_error_release(tl_error *error);
const char *tl_error_message(const tl_error *error);

// Makes the error this thread's message and returns its status. NULL gives TL_OK.
tl_status tl_error_report(const tl_error *error);

#endif  // BASE_STATUS_H_
