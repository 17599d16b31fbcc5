// Pools, and the buffers that come from them.
#ifndef TIDELINE_MEMORY_H_
#define TIDELINE_MEMORY_H_

#include "tideline/kinds.h"
#include "tideline/status.h"

// The address of every buffer from a pool is a multiple of this.
#define TL_BUFFER_ALIGNMENT 256

typedef enum tl_pool_flags {
  // For host-shared pools:
  TL_POOL_NO_AUTO_PREFETCH = 1 << 0,  // Only tl_list_prefetch() prefetches its buffers.
  // Allows more managed memory than the device has free, which can hang some GPUs.
  TL_POOL_OVERSUBSCRIBE = 1 << 1,
  // For device memory: pages of virtual memory, which move to where they are needed. Such a pool
  // also has the features in elastic.h. TL_UNSUPPORTED on a device without virtual memory.
  TL_POOL_ELASTIC = 1 << 2,
  // For an elastic pool on a tight budget: keeps blocks of 1 to 16 MiB apart from larger ones. A
  // long-lived one between large temporaries would pin a page at each end. More pages move.
  TL_POOL_SEPARATE_MEDIUM = 1 << 3,
  // For an elastic pool that shares its device: above about 1.03 times its peak live bytes, it
  // moves idle pages before it takes new ones. No alloc fails for that, or waits for other work.
  // Each queue whose submissions are running counts with its own peak, as a wrapped stream does
  // while sizes repeat. A trim together with tl_pool_reset_peaks() forgets the peak.
  TL_POOL_SOFT_LIMIT = 1 << 4,
} tl_pool_flags;

typedef struct tl_pool_options {
  size_t struct_size;
  const char *label;
  uint64_t budget_bytes;  // The most slab bytes that the pool may hold. 0 means no limit.
  tl_memory_kind kind;
  uint32_t flags;  // tl_pool_flags
  // Of an elastic pool: a power of two, from tl_device_info.page_bytes to 1 GiB. 0 means 8 MiB, or
  // 16 with a soft limit, and less where a budget would have fewer than 2,048 pages.
  uint64_t page_bytes;
} tl_pool_options;

// Sizes count rounded up to the alignment, and live + pending + cached = slab <= reserved.
typedef struct tl_pool_stats {
  size_t struct_size;
  uint64_t live_bytes;      // In buffers and workspaces.
  uint64_t pending_bytes;   // Freed, while parked work or another queue may still use them.
  uint64_t cached_bytes;    // Ready for reuse.
  uint64_t slab_bytes;      // What the budget bounds.
  uint64_t reserved_bytes;  // Held from the device: the slabs, and the driver pool's own slack.
  uint64_t budget_bytes;
  // Queues share no counter, so these three add up each queue's own peak. They are exact for a pool
  // that one queue allocates from, and otherwise upper bounds.
  uint64_t peak_live_bytes, peak_pending_bytes, peak_cached_bytes;
  uint64_t peak_slab_bytes, peak_reserved_bytes;
  // The rest are 0 unless the pool is elastic. While it sleeps it reserves nothing, and its slab
  // bytes are the most that a wake needs.
  uint64_t page_bytes;
  uint64_t moved_pages;  // In all, to another address.
  uint64_t saved_bytes;  // Pinned on the host, for the contents of a pool that sleeps.
  uint64_t asleep;       // 1 or 0.
} tl_pool_stats;

// The pool that an alloc uses when it is given none, and that workspaces come from. Borrowed: it
// lives as long as the device.
TL_API tl_pool *tl_device_pool(tl_device *device);

// While dozens of released pools still wait for their queues, it waits briefly for one to go.
TL_API tl_status tl_pool_create(tl_device *device, const tl_pool_options *options,
                                tl_pool **out_pool);
TL_API void tl_pool_retain(tl_pool *pool);

// Its buffers stay valid. After the last of them, its memory goes back to the device on a thread of
// the library; to have idle memory back at once, trim it first.
TL_API void tl_pool_release(tl_pool *pool);

// Writes each alloc and free to a new CSV file, which the pool benchmark replays. While it does,
// the pool's queues share a lock. Stopping closes the file, and gives TL_IO_ERROR if any write
// failed.
TL_API tl_status tl_pool_start_trace(tl_pool *pool, const char *path);
TL_API tl_status tl_pool_stop_trace(tl_pool *pool);

// Set out_stats->struct_size first.
TL_API tl_status tl_pool_get_stats(tl_pool *pool, tl_pool_stats *out_stats);

// Lowers each peak to the present figure, so that a phase can be measured.
TL_API tl_status tl_pool_reset_peaks(tl_pool *pool);

// Gives idle memory back to the device until at most `keep_bytes` are reserved or none is idle.
// Blocks for issued work that last used that memory, and may leave that of a stream that is being
// captured. `out_released` may be NULL.
TL_API tl_status tl_pool_trim(tl_pool *pool, uint64_t keep_bytes, uint64_t *out_released);

// Changes the budget, where 0 means no limit. It trims the pool to a lower one, and gives
// TL_OUT_OF_MEMORY, with the budget as it was, if the pool still holds more.
TL_API tl_status tl_pool_set_budget(tl_pool *pool, uint64_t budget_bytes);

TL_API void tl_buffer_retain(tl_buffer *buffer);

// Dropping the last reference frees a buffer that has not been freed, after its last declared use
// on every queue. Lists and submitted work hold references of their own.
TL_API void tl_buffer_release(tl_buffer *buffer);

// A handle for `size` bytes of the buffer, or of another view, from `offset`. It retains the buffer
// and can be used wherever the buffer can, but cannot be freed.
TL_API tl_status tl_buffer_view(tl_buffer *buffer, uint64_t offset, uint64_t size,
                                tl_buffer **out_view);

// Names the buffer in errors and leak reports. It can be done once.
TL_API tl_status tl_buffer_set_label(tl_buffer *buffer, const char *label);

TL_API uint64_t tl_buffer_size(const tl_buffer *buffer);

// The device address, which is 0 for zero bytes. TL_NOT_READY until the alloc has been issued, the
// alloc's error if it failed, and TL_INVALID_STATE after the free.
TL_API tl_status tl_buffer_address(tl_buffer *buffer, uint64_t *out_address);

// Declares that work launched outside the library, and already on the queue's native stream, uses
// the buffer. Its memory is not reused before that work has finished. On any queue but the one that
// allocated it, first wait for a signal that follows the alloc, or submit a list that references
// it.
TL_API tl_status tl_buffer_declare_use(tl_buffer *buffer, tl_queue *queue);

#endif  // TIDELINE_MEMORY_H_
