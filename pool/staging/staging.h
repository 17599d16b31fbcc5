// Pinned host memory for transfers, within a cap. Any thread may call anything.
//
// Small pieces come from a jemalloc arena, which may pin a quarter of the cap. The rest is chunks
// of one size, which cannot fragment. Lists may hold half of the chunks, so transfers always get
// some.
#ifndef POOL_STAGING_STAGING_H_
#define POOL_STAGING_STAGING_H_

#include "base/math.h"
#include "semaphores/fences.h"
#include "semaphores/lanes.h"
#include "tideline/device.h"

#define TL_DEFAULT_PINNED_LIMIT (256 * TL_MIB)
#define TL_LEAST_PINNED_LIMIT TL_MIB

typedef struct tl_staging tl_staging;

typedef struct tl_piece {
  struct tl_piece *next;  // Its holder's.
  void *memory;
  size_t size;  // About what it takes of the arena.
  bool is_chunk;
  bool pageable;  // The driver is done with it when a copy's call returns.
  bool held;      // By a list, until its last upload has completed.
  tl_fences uses;
} tl_piece;

// `lanes` must outlive it. Nothing is pinned until it is needed.
tl_status tl_staging_create(tl_lanes *lanes, uint64_t limit, tl_staging **out_staging);

// Every piece has been given back. Blocks for their uses.
void tl_staging_destroy(tl_staging *staging);

// The most that one piece can be asked for.
size_t tl_staging_chunk_size(const tl_staging *staging);

// A piece for a transfer, which gives it back without waiting for parked work. At the cap this
// blocks until another transfer's has completed. If that takes long, or the system refuses to pin,
// it is pageable.
tl_status tl_staging_alloc(tl_staging *staging, size_t size, tl_piece **out_piece);

// A piece for a list's upload or a small download to keep, or NULL. It never blocks.
tl_piece *tl_staging_alloc_for_list(tl_staging *staging, size_t size, bool for_download);

// The piece is reused once `uses`, which may be NULL, have completed.
void tl_staging_free(tl_staging *staging, tl_piece *piece, const tl_fences *uses);

tl_staging_stats tl_staging_read_stats(tl_staging *staging);
void tl_staging_reset_peak(tl_staging *staging);

// Unpins the idle chunks, and the arena if all of it is idle.
tl_status tl_staging_trim(tl_staging *staging, uint64_t *out_released);

// Call it before the host reads or writes a piece, for the emulator's checker.
void tl_staging_note_access(const tl_staging *staging, const tl_piece *piece, size_t size,
                            bool write);

#endif  // POOL_STAGING_STAGING_H_
