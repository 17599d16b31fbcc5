// Command lists. The commands of a list behave as if they ran one after another.
//
// Recording only checks a command and stores it: nothing runs before tl_queue_submit(). A list
// retains the buffers that it references until it is reset or released. The first submission seals
// it against further recording. It can be submitted many times, unless one of its allocs outlives
// it or it frees a buffer that it did not allocate.
//
// A range outside its buffer is TL_OUT_OF_RANGE, and a freed buffer is TL_INVALID_STATE. Zero bytes
// are always allowed.
#ifndef TIDELINE_LIST_H_
#define TIDELINE_LIST_H_

#include "tideline/matmul.h"
#include "tideline/status.h"

TL_API tl_status tl_list_create(tl_device *device, tl_list **out_list);

// Submitted work is not affected. Allocs that were never submitted fail with TL_CANCELLED.
TL_API void tl_list_release(tl_list *list);

// Empties the list for new commands, with the same effects as a release.
TL_API void tl_list_reset(tl_list *list);

// Gives a handle at once, which the caller releases; the memory is bound when the command is
// issued. `pool` may be NULL for the device's own. Other lists may use the buffer straight away:
// their work parks until this alloc is issued, runs after it, and fails if it fails.
TL_API tl_status tl_list_alloc(tl_list *list, tl_pool *pool, uint64_t size, tl_buffer **out_buffer);

// Frees the memory; the handle still has to be released. A buffer that one list both allocates and
// frees is a temporary: each submission gets its own, and no other list may use it.
TL_API tl_status tl_list_free(tl_list *list, tl_buffer *buffer);

// Gives a handle, which the caller releases, that stands for `size` bytes of whatever is bound to
// it. Only this list may use it, or views of it.
TL_API tl_status tl_list_parameter(tl_list *list, uint64_t size, tl_buffer **out_parameter);

// Binds a buffer or a view, and retains it, for the submissions from now on; earlier ones keep what
// they had. It must be large enough, and start at a multiple of 4 bytes. A submission is refused if
// a parameter is unbound; if a binding misaligns packed weights, 64-bit ids or an expert layer's
// scratch; or if the span that the list touches through a parameter overlaps one that it touches
// through another handle and either is written.
TL_API tl_status tl_list_bind(tl_list *list, tl_buffer *parameter, tl_buffer *buffer);

// Repeats a pattern of 1, 2 or 4 bytes, starting at `offset`. Any offset and size are allowed; the
// last repeat may be cut short.
TL_API tl_status tl_list_fill(tl_list *list, tl_buffer *target, uint64_t offset, uint64_t size,
                              const void *pattern, size_t pattern_size);

// The two ranges must not overlap.
TL_API tl_status tl_list_copy(tl_list *list, tl_buffer *target, uint64_t target_offset,
                              tl_buffer *source, uint64_t source_offset, uint64_t size);

// Copies `source` during this call, so the caller may change it straight afterwards.
TL_API tl_status tl_list_upload(tl_list *list, tl_buffer *target, uint64_t offset,
                                const void *source, uint64_t size);

// Borrows `source`: each submission reads it once its waits have completed. It must stay valid and
// unchanged from then until a signal of the submission is reached or tl_queue_finish() has ended.
TL_API tl_status tl_list_upload_borrowed(tl_list *list, tl_buffer *target, uint64_t offset,
                                         const void *source, uint64_t size);

// Borrows `target` in the same way. It holds the bytes when a signal of the submission is reached.
// A download of at most 64 KiB, or into one run of pinned memory, holds no later work back, while
// the small ones in flight fit about a sixteenth of `pinned_limit`. The GPU writes a pinned
// target itself, so if the submission fails, only tl_queue_finish() ends that borrow. A wrapped
// queue refuses every download; copy into a pinned pool there.
TL_API tl_status tl_list_download(tl_list *list, void *target, tl_buffer *source, uint64_t offset,
                                  uint64_t size);

// The shape of a pitched copy: `rows` runs of `width` bytes, whose starts lie one pitch apart on
// each side. A pitch is at least the width, and 0 means the width; with one row it is ignored. The
// last row needs only `width` bytes, and the bytes between rows are never read or written.
typedef struct tl_rows {
  size_t struct_size;
  uint64_t width, rows;
  uint64_t target_pitch, source_pitch;
} tl_rows;

// The four transfers above are the one-row case of these, which follow the same rules. The rows of
// a copy may interleave in one buffer, as long as no byte is on both sides.
TL_API tl_status tl_list_copy_rows(tl_list *list, tl_buffer *target, uint64_t target_offset,
                                   tl_buffer *source, uint64_t source_offset, const tl_rows *rows);
TL_API tl_status tl_list_upload_rows(tl_list *list, tl_buffer *target, uint64_t offset,
                                     const void *source, const tl_rows *rows);
TL_API tl_status tl_list_upload_rows_borrowed(tl_list *list, tl_buffer *target, uint64_t offset,
                                              const void *source, const tl_rows *rows);
TL_API tl_status tl_list_download_rows(tl_list *list, void *target, tl_buffer *source,
                                       uint64_t offset, const tl_rows *rows);

// Independent matmuls of one list share launches, whatever their shapes.
TL_API tl_status tl_list_matmul(tl_list *list, const tl_matmul *matmul);

// Keeps the queue busy for at least this long, 10 seconds at most. No command moves across it. It
// is for tests that need work to be still running.
TL_API tl_status tl_list_delay(tl_list *list, uint64_t duration_ns);

#endif  // TIDELINE_LIST_H_
