// DLPack 1.0's layout, and the parts of an exchange that cannot be Python: a consumer may drop a
// tensor on any thread, while an exception is pending, or after the interpreter has gone.
#ifndef PYTHON_NATIVE_DLPACK_H_
#define PYTHON_NATIVE_DLPACK_H_

#include "tideline/tideline.h"

typedef struct tl_dlpack_tensor {
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;  // In elements. No strides means packed.
  uint64_t byte_offset;
} tl_dlpack_tensor;

// In a capsule named "dltensor".
typedef struct tl_dlpack_legacy {
  tl_dlpack_tensor tensor;
  void *context;
  tl_release_callback deleter;
} tl_dlpack_legacy;

// In a capsule named "dltensor_versioned".
typedef struct tl_dlpack_versioned {
  uint32_t major, minor;
  void *context;
  tl_release_callback deleter;
  uint64_t flags;
  tl_dlpack_tensor tensor;
} tl_dlpack_versioned;

// These two take or give a PyObject, and need the GIL.

// A capsule that copies `tensor` and retains `buffer`, or NULL with an exception set. It owns
// `consumer`, which may be NULL: the memory is not reused before the work that is on that queue's
// stream when the tensor is dropped.
TL_API void *tl_python_export(const tl_dlpack_tensor *tensor, tl_buffer *buffer, tl_queue *consumer,
                              bool versioned, uint64_t flags);

// Marks a capsule as consumed, so that it no longer calls the deleter.
TL_API void tl_python_consume(void *capsule, bool versioned);

#endif  // PYTHON_NATIVE_DLPACK_H_
