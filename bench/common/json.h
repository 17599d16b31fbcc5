// JSON: strings for writing, and a reader that works in place. A value is a pointer to its first
// character, within text that bench_json_check() has accepted. NULL is a value that is absent.
#ifndef BENCH_COMMON_JSON_H_
#define BENCH_COMMON_JSON_H_

#include <stdio.h>

#include "bench/common/error.h"

// The length of the valid UTF-8 character at `text`, or 0.
size_t bench_utf8_length(const char *text);

// Bytes that are not UTF-8 become U+FFFD: a case may be named after a file.
void bench_json_print_string(FILE *out, const char *text);

// The one value that `text` holds, or NULL if it is not JSON or is nested over 64 deep.
const char *bench_json_check(const char *text);

const char *bench_json_member(const char *object, const char *key);

// The item after `previous`, or the first if that is NULL.
const char *bench_json_item(const char *array, const char *previous);

// These give NAN and NULL for a value of another type. The caller frees the string.
double bench_json_number(const char *value);
char *bench_json_string(const char *value);

#endif  // BENCH_COMMON_JSON_H_
