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

typedef struct tl_snapshot tl_snapshot;
typedef struct tl_signal_log tl_signal_log;

typedef struct tl_checker {
  void (*name_stream)(CUstream stream, const char *name);

  // Findings name these for the operations that this thread issues until its next call. Each
  // submission has its own `id`, and 0 ends it.
  void (*set_origin)(uint64_t id, const char *label, const tl_origin_range *ranges, size_t count);

  // The library polls events and waits on streams for its own ends, and that orders work by chance.
  // So the accesses in those ranges are checked against a second order too, the *asked order*,
  // which only the calls below build. In them a NULL stream stands for the caller.

  // The caller has learnt that the stream's work is complete; with NULL, all that the host has
  // seen.
  void (*observe)(CUstream stream);

  // A submission follows what the caller knew when it was made, however much later it is issued.
  // A NULL snapshot is the present. With no host memory a new snapshot or log is NULL, which only
  // the calls that free do not take.
  tl_snapshot *(*take_snapshot)(void);
  void (*follow_snapshot)(CUstream stream, const tl_snapshot *snapshot);
  void (*free_snapshot)(tl_snapshot *snapshot);

  // A wait follows the lowest signal of at least its value that has been noted.
  tl_signal_log *(*new_signal_log)(uint64_t initial_value);
  void (*note_signal)(CUstream stream, tl_signal_log *log, uint64_t value);
  void (*follow_signal)(CUstream stream, const tl_signal_log *log, uint64_t value);
  void (*free_signal_log)(tl_signal_log *log);

  // The bytes are a new buffer, whose accesses the caller need not order after the earlier ones.
  // Work that names it follows the stream's next event record, or with NULL nothing.
  void (*note_alloc)(CUstream stream, uint64_t address, uint64_t size);
  void (*follow_alloc)(CUstream stream, uint64_t address);

  // The next command, of the present origin, transfers these rows of the caller's host memory.
  void (*note_transfer)(CUstream stream, const void *host, uint64_t width, uint64_t rows,
                        uint64_t pitch, bool write);

  // All that the stream really follows counts as asked, as after a wait for the caller's event.
  void (*follow_actual)(CUstream stream);

  // Whether this thread means to copy pageable memory, as it does when nothing can be pinned.
  void (*allow_pageable)(bool allowed);
} tl_checker;

#endif  // DRIVER_CHECKER_H_
