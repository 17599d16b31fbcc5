// What the library tells a driver that checks it, beyond the CUDA calls. libcuda has no checker.
#ifndef DRIVER_CHECKER_H_
#define DRIVER_CHECKER_H_

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

// Bytes that one of a submission's commands touches.
typedef struct tl_origin_range {
  uint64_t begin, end;
  const char *buffer;  // Its label, or NULL.
  uint32_t command;
  bool write;
} tl_origin_range;

typedef struct tl_checker {
  void (*name_stream)(CUstream stream, const char *name);

  // Findings name these for the operations that this thread issues until its next call. Each
  // submission has its own `id`, and 0 ends it.
  void (*set_origin)(uint64_t id, const char *label, const tl_origin_range *ranges, size_t count);

  // A staged transfer is issued later, by a thread that has seen more than the caller asked for.
  // So its bytes are declared when its submission starts, and no other stream may touch them until
  // the caller could know of its end: until the submission has been issued, and after that the
  // stream has been observed through a semaphore or a finish. It has the present origin.
  void (*declare_transfer)(CUstream stream, uint64_t address, uint64_t width, uint64_t rows,
                           uint64_t pitch, bool write);
  void (*end_transfers)(uint64_t id, bool failed);
  void (*observe)(CUstream stream);
  void (*note_alloc)(uint64_t address, uint64_t size);  // Ends the declarations on those bytes.

  // Whether this thread means to copy pageable memory, as it does when nothing can be pinned.
  void (*allow_pageable)(bool allowed);
} tl_checker;

#endif  // DRIVER_CHECKER_H_
