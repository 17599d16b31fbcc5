// For the small steps of a hot path, which its callers' constant arguments specialise.
#ifndef BASE_INLINE_H_
#define BASE_INLINE_H_

#define TL_ALWAYS_INLINE __attribute__((always_inline)) inline

// For the slow path beside them.
#define TL_NEVER_INLINE __attribute__((noinline))

// For code that runs only to report an error.
#define TL_COLD __attribute__((cold, noinline))

// For the branch that a hot path nearly always takes. With the default odds, the compiler would
// treat the code behind a long row of checks as cold.
#define TL_LIKELY(condition) __builtin_expect_with_probability(!!(condition), 1, 0.9999)
#define TL_UNLIKELY(condition) (!TL_LIKELY(!(condition)))

// For the start of a hot path that runs through several files: all else is inlined at the link.
#define TL_INLINE_CALLEES __attribute__((flatten))

#endif  // BASE_INLINE_H_
