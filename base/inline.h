// For the small steps of a hot path, which its callers' constant arguments specialise.
#ifndef BASE_INLINE_H_
#define BASE_INLINE_H_

#define TL_ALWAYS_INLINE __attribute__((always_inline)) inline

#endif  // BASE_INLINE_H_
