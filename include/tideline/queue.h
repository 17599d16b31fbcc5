// Queues: each is one CUDA stream, plus the submissions that are parked, which means held on the
// host until their waits can be issued.
#ifndef TIDELINE_QUEUE_H_
#define TIDELINE_QUEUE_H_

#include "tideline/status.h"

typedef enum tl_queue_flags {
  // Later work may pass parked work, and only semaphores order submissions.
  TL_QUEUE_OUT_OF_ORDER = 1 << 0,
  // One of the library's threads issues its parked work, instead of the call that releases it, so
  // no other queue's call and no signal waits while its stream is full. The work counts as parked
  // until then. Work that names a buffer just allocated on it can still wait, and legacy sync
  // ignores the flag.
  TL_QUEUE_ISOLATED = 1 << 1,
} tl_queue_flags;

typedef struct tl_queue_options {
  size_t struct_size;
  const char *label;
  uint32_t flags;    // tl_queue_flags
  int32_t priority;  // Higher runs sooner. 0 is the lowest; the device's range clamps it.
} tl_queue_options;

typedef struct tl_submission {
  size_t struct_size;
  const char *label;
  const tl_point *waits;
  size_t wait_count;
  tl_list *list;  // NULL only waits and signals.
  const tl_point *signals;
  size_t signal_count;
} tl_submission;

// Totals since the queue was created.
typedef struct tl_queue_counters {
  size_t struct_size;
  uint64_t submissions;
  uint64_t parked;              // Submissions that could not be issued when they were made.
  uint64_t stream_waits;        // Waits that cost a cuStreamWaitEvent on another queue's work.
  uint64_t dispatches;          // Matmuls issued, empty ones aside.
  uint64_t launches;            // Kernel launches that ran them.
  uint64_t prefetches;          // Hints that the driver took.
  uint64_t prefetches_skipped;  // Hints that it refused, or that the memory cannot take.
  uint64_t graphs;              // CUDA graph launches that replayed part of a list.
  // Why a list's matmuls took more than one launch. Each further launch counts in one of these.
  uint64_t splits_by_dependency;  // One reads, writes or overwrites another's bytes.
  uint64_t splits_by_command;     // Another kind of command has to run between them.
  uint64_t splits_by_kernel;      // They are independent, but need different kernels.
} tl_queue_counters;

TL_API tl_status tl_queue_create(tl_device *device, const tl_queue_options *options,
                                 tl_queue **out_queue);

// Work that has been submitted, parked work too, still runs. Work whose wait is never met keeps
// the queue until the device is closed, so cancel it first.
TL_API void tl_queue_release(tl_queue *queue);

// Runs the list after the waits, then raises the signals. Retains all three.
//
// It never waits for a semaphore: work whose wait has no issued signal yet is parked, and the call
// that supplies that signal issues it. It blocks for issued work only in legacy sync, when the
// driver's queue is full, or to reclaim memory. The full one may belong to parked work that this
// call releases: see TL_QUEUE_ISOLATED.
//
// TL_OK means accepted. Work that fails, even within this call, fails its signals and leaves its
// error on the queue. Refused with TL_INVALID_STATE: a signal at or below the value reached, a list
// that names a freed buffer or cannot be submitted again, and a closed device.
TL_API tl_status tl_queue_submit(tl_queue *queue, const tl_submission *submission);

// Alloc and free in queue order, with no list and no semaphore. Behind parked work they park too.
// They block only to reclaim memory, and are refused while an in-order queue holds an error.
// `pool` may be NULL for the device's own. The caller releases the handle, after a free too.
TL_API tl_status tl_queue_alloc(tl_queue *queue, tl_pool *pool, uint64_t size,
                                tl_buffer **out_buffer);
TL_API tl_status tl_queue_free(tl_queue *queue, tl_buffer *buffer);

// For admission control: takes the memory within the call, ahead of any parked work, or is refused.
TL_API tl_status tl_queue_alloc_now(tl_queue *queue, tl_pool *pool, uint64_t size,
                                    tl_buffer **out_buffer);

// Cancels the parked submission that has this signal. Its signals and its allocs fail with
// TL_CANCELLED, and so does whatever needs them. No queue keeps that error, and each goes on
// with its other work. TL_INVALID_STATE if there is none, as when its work has started or failed.
// It waits while another thread issues this queue's work, as taking its error and counters do.
TL_API tl_status tl_queue_cancel(tl_queue *queue, tl_point signal);

// A list that is submitted again and again is replayed as CUDA graphs, which follow its bindings
// and temporaries. This builds them now, so that its first step on the queue is as fast as the
// later ones. It runs no command. The list's buffers need their memory and its parameters their
// bindings, and afterwards it counts as submitted. A list that cannot be a graph is no error.
TL_API tl_status tl_queue_prepare(tl_queue *queue, tl_list *list);

typedef struct tl_replay_info {
  size_t struct_size;
  uint64_t graphs;     // That the list has on the queue now.
  const char *reason;  // Why it is not just one graph, or "". It lives for good.
} tl_replay_info;

// Set out_info->struct_size first.
TL_API tl_status tl_queue_get_replay_info(tl_queue *queue, tl_list *list, tl_replay_info *out_info);

// Blocks until everything submitted before the call, parked or not, has finished or failed. Gives
// TL_TIMEOUT, or else the queue's error, which stays. After anything but TL_TIMEOUT, that work no
// longer touches borrowed host memory, unless the call was refused with TL_INVALID_STATE, as it is
// during a capture.
TL_API tl_status tl_queue_finish(tl_queue *queue, uint64_t timeout_ns);

// Gives the first error of the queue's work, or TL_OK, and clears it. Until then, an in-order queue
// fails every later submission with that error.
TL_API tl_status tl_queue_take_error(tl_queue *queue);

// Set out_counters->struct_size first.
TL_API tl_status tl_queue_get_counters(tl_queue *queue, tl_queue_counters *out_counters);

// The CUstream, borrowed for as long as the caller holds the queue. The library cannot count the
// caller's launches on it. If those fill it, a call that needs this queue blocks as they do, even
// with a timeout or TL_QUEUE_ISOLATED. Other queues' allocs go on, unless memory or threads are
// short.
TL_API void *tl_queue_native_stream(tl_queue *queue);

#endif  // TIDELINE_QUEUE_H_
