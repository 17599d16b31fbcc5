// Strided sets of bytes in a buffer, and exact tests of whether they meet.
#ifndef SCHEDULER_PROGRAM_HAZARDS_REGION_H_
#define SCHEDULER_PROGRAM_HAZARDS_REGION_H_

#include <stdbool.h>
#include <stdint.h>

// `count` blocks, `stride` bytes apart, of `rows` runs, `pitch` bytes apart, of `width` bytes. No
// width, rows or count is 0, pitch is at least width, and the last byte's offset fits in 63 bits.
// The stride may be anything, 0 included.
typedef struct tl_region {
  uint64_t offset, width;
  uint64_t rows, pitch;
  uint64_t count, stride;
} tl_region;

// The offset of the region's last byte.
static inline uint64_t tl_region_last(const tl_region *region) {
  return region->offset + (region->count - 1) * region->stride +
         (region->rows - 1) * region->pitch + (region->width - 1);
}

// Whether two regions of one buffer share a byte. Exact.
//
// Regions whose bounding ranges or columns are apart take constant time. Otherwise the time depends
// on how many different steps (pitches and strides) the two have: logarithmic for two, and at worst
// linear in a count or in rows for three or four. The exception is four unrelated steps where a
// region's blocks neither follow one another nor lie side by side, which may search pairs. That
// search is cut off in linear time, after half a million pairs at least, and then answers true.
bool tl_regions_overlap(const tl_region *a, const tl_region *b);

// Whether two blocks of the region share a byte. Exact, in logarithmic time at worst.
bool tl_region_overlaps_itself(const tl_region *region);

#endif  // SCHEDULER_PROGRAM_HAZARDS_REGION_H_
