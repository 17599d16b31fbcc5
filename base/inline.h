// For a hot path that is written once, and specialised by its callers' constant arguments.
#ifndef BASE_INLINE_H_
#define BASE_INLINE_H_

#define TL_ALWAYS_INLINE __attribute__((always_inline)) inline

#endif  // BASE_INLINE_H_
