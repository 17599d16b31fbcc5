// A function of this program that fails prints the cause on one line, and returns false.
#ifndef EXAMPLES_GPT2_ERRORS_H_
#define EXAMPLES_GPT2_ERRORS_H_

#include <stdio.h>

#include "tideline/status.h"

// Takes printf's arguments, and is false.
#define FAIL(...) (print_error(__VA_ARGS__), false)

__attribute__((format(printf, 1, 2))) void print_error(const char *format, ...);

static inline bool ok(tl_status status) { return status == TL_OK || FAIL("%s", tl_last_error()); }

static inline bool allocated(const void *memory) { return memory || FAIL("out of host memory"); }

#endif  // EXAMPLES_GPT2_ERRORS_H_
