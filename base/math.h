// Integer helpers.
#ifndef BASE_MATH_H_
#define BASE_MATH_H_

#include <stdint.h>

#define TL_KIB ((uint64_t)1 << 10)
#define TL_MIB ((uint64_t)1 << 20)
#define TL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t tl_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t tl_max(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t tl_ceil_div(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }

// The caller rules out overflow.
static inline uint64_t tl_round_up(uint64_t a, uint64_t multiple) {
  return tl_ceil_div(a, multiple) * multiple;
}

#endif  // BASE_MATH_H_
