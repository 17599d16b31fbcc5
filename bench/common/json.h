// JSON values made from what a program has at hand. Each call gives a new reference.
#ifndef BENCH_COMMON_JSON_H_
#define BENCH_COMMON_JSON_H_

#include <jansson.h>

// How results are written: on one line, to six digits.
#define BENCH_JSON_FORMAT JSON_REAL_PRECISION(6)

// A case may be named after a file, so text that is not UTF-8 is taken too. Each of its bytes
// beyond ASCII becomes U+FFFD.
json_t *bench_json_string(const char *text);

// A whole number has no fraction, and one that is not finite is null.
json_t *bench_json_number(double number);

#endif  // BENCH_COMMON_JSON_H_
