// Handles and small values that the other headers share.
#ifndef TIDELINE_TYPES_H_
#define TIDELINE_TYPES_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TL_API extern "C" __attribute__((visibility("default")))
#else
#define TL_API __attribute__((visibility("default")))
#endif

typedef struct tl_buffer tl_buffer;
typedef struct tl_device tl_device;
typedef struct tl_list tl_list;
typedef struct tl_pool tl_pool;
typedef struct tl_queue tl_queue;
typedef struct tl_semaphore tl_semaphore;

// A value on a semaphore's timeline.
typedef struct tl_point {
  tl_semaphore *semaphore;
  uint64_t value;
} tl_point;

// Timeouts are nanoseconds from now. Zero polls.
#define TL_FOREVER UINT64_MAX

#define TL_LABEL_SIZE 48

#endif  // TIDELINE_TYPES_H_
