// Dependency levels of a list's commands, from the bytes that they touch.
//
// No conflict is ever missed, and n accesses take about n log n time. A false conflict can arise
// only inside a *cluster*: the span of a buffer's non-contiguous regions whose bounding ranges
// overlap, directly or through each other. Contiguous ranges never join clusters together. Even
// there the levels are exact, for any strides, but for three cases:
//
// - The cluster's regions with gaps between their rows differ in pitch. One pitch is kept, the
//   majority's if there is one, and a block of any other counts as its bounding range.
// - The cluster has more blocks than its allowance; a batch with no gaps between its blocks is one
//   block. The largest batches then count as including those gaps.
// - Its blocks cross more left edges of other blocks than its allowance, as when hundreds of row
//   blocks cross hundreds of column blocks. Blocks as tall as the cluster cross for free.
//   Neighbouring columns then count as one.
//
// The allowance is 16 for each access in the cluster, plus what is left of 65,536 for the list.
#ifndef SCHEDULER_PROGRAM_HAZARDS_HAZARDS_H_
#define SCHEDULER_PROGRAM_HAZARDS_HAZARDS_H_

#include "base/status.h"
#include "scheduler/program/hazards/region.h"

typedef struct tl_access {
  tl_region region;
  uint32_t buffer;  // Below `buffer_count`; different buffers never share bytes.
  bool write;

  // The analysis ignores these two.
  bool to_end;   // It stops at the current size of a growable buffer.
  uint8_t role;  // In a matmul, its tl_operand_role.
} tl_access;

// Tracks the accesses of one list, whose commands are placed one by one, in order. One thread uses
// it at a time.
typedef struct tl_hazards tl_hazards;

// Prepares for these accesses, which stay unchanged until the last call that uses the result.
// `*hazards` is NULL, or an earlier one whose memory is reused; it stays the caller's to destroy
// after a failure too. Allocates only if these accesses need more room than any before them.
tl_status tl_hazards_prepare(const tl_access *accesses, size_t access_count, size_t buffer_count,
                             tl_hazards **hazards);
void tl_hazards_destroy(tl_hazards *hazards);

// For the next command, which owns `count` accesses from index `first`: the lowest level above
// every placed command that it conflicts with. Two commands conflict if they share a byte that
// either writes.
uint32_t tl_hazards_lowest(const tl_hazards *hazards, size_t first, size_t count);

// Places that command at `level`, which is below UINT32_MAX.
void tl_hazards_place(tl_hazards *hazards, size_t first, size_t count, uint32_t level);

#endif  // SCHEDULER_PROGRAM_HAZARDS_HAZARDS_H_
