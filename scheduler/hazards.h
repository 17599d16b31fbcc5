// Dependency levels of a list's commands, from the bytes that they touch.
#ifndef SCHEDULER_HAZARDS_H_
#define SCHEDULER_HAZARDS_H_

#include "base/status.h"

// `count` blocks, `stride` bytes apart, of `rows` runs, `pitch` bytes apart, of `width` bytes. No
// width, rows or count is 0, pitch is at least width, and the last byte's offset fits in 63 bits.
// The stride may be anything, 0 included.
typedef struct tl_region {
  uint64_t offset, width;
  uint64_t rows, pitch;
  uint64_t count, stride;
} tl_region;

// Whether two regions of one buffer share a byte. Exact.
bool tl_regions_overlap(const tl_region *a, const tl_region *b);

// Whether two blocks of the region share a byte. Exact.
bool tl_region_overlaps_itself(const tl_region *region);

typedef struct tl_access {
  tl_region region;
  uint32_t buffer;  // Below `buffer_count`; different buffers never share bytes.
  bool write;
} tl_access;

// Tracks the accesses of one list, whose commands are placed one by one, in order.
typedef struct tl_hazards tl_hazards;

// Prepares for these accesses, which stay unchanged until the last call that uses the result.
// `*hazards` is NULL, or an earlier one whose memory is reused; it stays the caller's to destroy
// after a failure too.
tl_status tl_hazards_prepare(const tl_access *accesses, size_t access_count, size_t buffer_count,
                             tl_hazards **hazards);
void tl_hazards_destroy(tl_hazards *hazards);

// Places the next command, which owns `count` accesses from index `first`. Gives the lowest level,
// at least `floor`, that is above every earlier command that it conflicts with. Two commands
// conflict if they share a byte that either writes.
uint32_t tl_hazards_place(tl_hazards *hazards, size_t first, size_t count, uint32_t floor);

#endif  // SCHEDULER_HAZARDS_H_
