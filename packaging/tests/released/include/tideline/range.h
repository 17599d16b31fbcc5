// The bytes that the caller's own code touches, declared so that the library can order it.
#ifndef TIDELINE_RANGE_H_
#define TIDELINE_RANGE_H_

#include "tideline/types.h"

typedef enum tl_access_kind {
  TL_READ = 1,
  TL_WRITE = 2,  // And perhaps read.
} tl_access_kind;

// As a range's size: the rest of its buffer.
#define TL_TO_END UINT64_MAX

// The address of a range with no buffer, or of no bytes, is 0.
typedef struct tl_range {
  tl_buffer *buffer;
  uint64_t offset, size;
  tl_access_kind access;
} tl_range;

#endif  // TIDELINE_RANGE_H_
