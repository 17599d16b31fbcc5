// Which parts of a host-shared buffer have been sent to the device since the host last had them.
//
// A buffer is cut into at most 64 segments, with a bit for each. The bits only save repeated hints,
// so races on them are harmless.
#ifndef POOL_BUFFER_RESIDENCY_H_
#define POOL_BUFFER_RESIDENCY_H_

#include "pool/buffer/buffer.h"

// The ranges below lie within the buffer, and are not empty.

// Marks the segments that the range touches, and gives those that were not marked.
uint64_t tl_residency_mark(tl_buffer *buffer, uint64_t offset, uint64_t size);

// Takes the lowest run out of `*segments`, which is not 0, and gives its bytes.
void tl_residency_next_range(const tl_buffer *buffer, uint64_t *segments, uint64_t *out_offset,
                             uint64_t *out_size);

// Marks the segments that the range covers wholly.
void tl_residency_add(tl_buffer *buffer, uint64_t offset, uint64_t size);

// Unmarks the segments that the range touches.
void tl_residency_forget(tl_buffer *buffer, uint64_t offset, uint64_t size);

#endif  // POOL_BUFFER_RESIDENCY_H_
