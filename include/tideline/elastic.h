// Features of pools made with TL_POOL_ELASTIC: buffers that grow in place, and sleep.
// Any other pool or buffer is refused with TL_INVALID_ARGUMENT.
#ifndef TIDELINE_ELASTIC_H_
#define TIDELINE_ELASTIC_H_

#include "tideline/status.h"

// ---- Growable buffers ----

// Gives a growable buffer, which the caller releases: `max_size` bytes of addresses, and a current
// size of 0. It has its address at once, even behind parked work, and keeps it until it is freed.
// Blocks only to reclaim the addresses of freed buffers.
//
// tl_buffer_size() gives the maximum, and recording checks ranges against that. A submission that
// reaches beyond the current size when it is issued fails with TL_OUT_OF_RANGE. A range of
// TL_TO_END is not checked: it means the buffer's size at that time.
TL_API tl_status tl_queue_reserve(tl_queue *queue, tl_pool *pool, uint64_t max_size,
                                  tl_buffer **out_buffer);

// Sets the current size in queue order, as tl_queue_alloc() allocates. The bytes below both sizes
// stay, and new ones are undefined. Growth is all or nothing, and blocks only to reclaim memory.
// Memory that a shrink frees is reused, by a later growth too, only after the work that has been
// issued on any queue.
TL_API tl_status tl_queue_resize(tl_queue *queue, tl_buffer *buffer, uint64_t size);

// The same as a command. No other command moves across it.
TL_API tl_status tl_list_resize(tl_list *list, tl_buffer *buffer, uint64_t size);

// For admission control: raises the current size to at least `size` within the call, ahead of any
// parked work, or is refused. Resizes that are parked follow in their turn, but leave at least
// `size`.
TL_API tl_status tl_queue_grow_now(tl_queue *queue, tl_buffer *buffer, uint64_t size);

// The size as of the last resize that was issued, and 0 once the buffer's memory has gone. For a
// view, the part of it within that size; for any other buffer, tl_buffer_size().
TL_API uint64_t tl_buffer_current_size(tl_buffer *buffer);

// ---- Sleep ----

typedef enum tl_sleep_mode {
  TL_SLEEP_KEEP = 1,     // The contents are saved in pinned host memory.
  TL_SLEEP_DISCARD = 2,  // The contents are undefined after the wake.
} tl_sleep_mode;

// Gives all of the pool's device memory back. Blocks until the work that has been issued on the
// device has finished. If the contents cannot be kept, the pool stays awake.
//
// Its buffers keep their addresses, and may be recorded, freed and released. Allocs, resizes and
// submissions that touch them are refused with TL_INVALID_STATE, and parked work that is issued
// meanwhile fails with that. So does this call, for a pool that is asleep or during a capture of
// any queue's stream.
TL_API tl_status tl_pool_sleep(tl_pool *pool, tl_sleep_mode mode);

// Gives every buffer its memory back, at the same address, and blocks until kept contents are in
// it. After a failure, such as TL_OUT_OF_MEMORY, the pool stays asleep, with nothing lost. Does
// nothing to a pool that is awake.
TL_API tl_status tl_pool_wake(tl_pool *pool);

#endif  // TIDELINE_ELASTIC_H_
