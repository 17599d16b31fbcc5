#include "python/native/dlpack.h"

#include <stdlib.h>
#include <string.h>

// Of Python's stable ABI. The interpreter supplies them, so one build serves every version.
// NOLINTBEGIN(readability-identifier-naming)
__attribute__((weak)) void *PyCapsule_New(void *pointer, const char *name, void (*end)(void *));
__attribute__((weak)) void *PyCapsule_GetPointer(void *capsule, const char *name);
__attribute__((weak)) int PyCapsule_IsValid(void *capsule, const char *name);
__attribute__((weak)) int PyCapsule_SetName(void *capsule, const char *name);
__attribute__((weak)) void *PyErr_NoMemory(void);
// NOLINTEND(readability-identifier-naming)

// A capsule borrows its name. Both are indexed by whether it is versioned.
static const char *const kFresh[] = {"dltensor", "dltensor_versioned"};
static const char *const kUsed[] = {"used_dltensor", "used_dltensor_versioned"};

typedef struct exported {
  union {  // First, because the deleter is given its address.
    tl_dlpack_legacy legacy;
    tl_dlpack_versioned versioned;
  };
  tl_buffer *buffer;
  tl_queue *consumer;
  int64_t extents[];  // The shape, and then the strides.
} exported;

static void drop(void *managed) {
  exported *dropped = managed;
  if (dropped->consumer) {
    // It fails only for a buffer that has been freed, which has nothing left to protect.
    (void)tl_buffer_declare_use(dropped->buffer, dropped->consumer);
  }
  tl_buffer_release(dropped->buffer);
  tl_queue_release(dropped->consumer);
  free(dropped);
}

static void drop_if_unconsumed(void *capsule) {
  for (size_t i = 0; i < 2; ++i) {
    if (PyCapsule_IsValid(capsule, kFresh[i])) {
      drop(PyCapsule_GetPointer(capsule, kFresh[i]));
    }
  }
}

void *tl_python_export(const tl_dlpack_tensor *tensor, tl_buffer *buffer, tl_queue *consumer,
                       bool versioned, uint64_t flags) {
  const size_t bytes = (size_t)tensor->rank * sizeof(int64_t);
  exported *made = malloc(sizeof *made + 2 * bytes);
  if (!made) {
    tl_queue_release(consumer);
    return PyErr_NoMemory();
  }
  tl_dlpack_tensor copy = *tensor;
  copy.shape = memcpy(made->extents, tensor->shape, bytes);
  copy.strides = memcpy(made->extents + tensor->rank, tensor->strides, bytes);
  if (versioned) {
    made->versioned =
        (tl_dlpack_versioned){.major = 1, .deleter = drop, .flags = flags, .tensor = copy};
  } else {
    made->legacy = (tl_dlpack_legacy){.tensor = copy, .deleter = drop};
  }
  tl_buffer_retain(buffer);
  made->buffer = buffer;
  made->consumer = consumer;
  void *capsule = PyCapsule_New(made, kFresh[versioned], drop_if_unconsumed);
  if (!capsule) {
    drop(made);
  }
  return capsule;
}

void tl_python_consume(void *capsule, bool versioned) {
  (void)PyCapsule_SetName(capsule, kUsed[versioned]);
}
