// Working beside other CUDA code: its libraries, its streams and its events. Streams are CUstream
// or cudaStream_t, and events CUevent or cudaEvent_t, all of the device's primary context.
#ifndef TIDELINE_INTEROP_H_
#define TIDELINE_INTEROP_H_

#include "tideline/queue.h"
#include "tideline/range.h"

typedef struct tl_native_call {
  size_t struct_size;
  void *stream;
  const uint64_t *addresses;  // Of each declared range, in this submission.
  size_t address_count;
  void *user_data;
} tl_native_call;

// Puts work on `call->stream`, with the device's context current. It runs on whichever thread
// issues the submission, with the queue locked, so of the library it may call only
// tl_buffer_address(), tl_buffer_size() and tl_native_fail(). Anything but TL_OK fails the
// submission.
typedef tl_status (*tl_native_function)(const tl_native_call *call);

typedef struct tl_native {
  size_t struct_size;
  const char *label;
  tl_native_function function;
  void *user_data;
  // If set, and the command was recorded, it is called once `function` can be called no more. It
  // runs like a semaphore's callback, and the work that was launched may still be running.
  void (*release)(void *user_data);
  const tl_range *ranges;  // All that the work touches.
  size_t range_count;
} tl_native;

// Calls back at every submission: our own graphs never hold its work, though the caller's capture
// does. A list's native commands keep their order among themselves, as collectives need; one with
// no ranges is never reordered.
TL_API tl_status tl_list_native(tl_list *list, const tl_native *native);

// For a native function to return: gives TL_ABORTED, and makes `message` that of the failure.
TL_API tl_status tl_native_fail(const char *message);

// An in-order queue on the caller's stream, which may be NULL for the legacy default stream. Its
// work, allocs and frees are ordered with whatever else is put on the stream. The stream must live
// until tl_queue_release() has returned or, if it is being captured then, as long as any object of
// the device. tl_device_close() waits for the end of a capture.
//
// So that nothing is ever issued later than its call, the queue refuses with TL_NOT_READY what
// would park: a wait with no signal issued on this GPU, a buffer whose alloc has not been issued,
// and a staged transfer.
//
// While the stream is being captured, in any mode, submissions become part of the caller's graph,
// and allocs and frees work. The memory that the graph's work names or allocates, and its tables
// and temporaries, stay until the graph and its executables are destroyed, through any free or
// release. Launches of one graph must not overlap. These calls may block for other queues' earlier
// allocs. A submission that fails gives its error at once, and may have added a part of its work.
// Make at least one of these calls in each capture, or a very brief one can crash the driver.
//
// TL_INVALID_STATE refuses what a graph cannot hold, and the capture survives: a signal, a wait
// that is not reached, a staged transfer, a resize, and tl_queue_finish(). Prefetches are skipped.
TL_API tl_status tl_queue_wrap(tl_device *device, void *stream, const tl_queue_options *options,
                               tl_queue **out_queue);

// A buffer that stands for all of the device's memory, so that an offset into it is an address. It
// names a framework's tensors, which may overlap, with no import and no allocation. Borrowed: it
// lives as long as the device, and cannot be freed.
//
// The caller answers for each address, and keeps its memory until the work has finished. A list
// orders commands whose ranges overlap here, but takes other buffers to be other memory: within one
// list, do not reach bytes that it writes both by address and through their own buffer.
TL_API tl_buffer *tl_device_address_space(tl_device *device);

// Signals the point once the event's latest record has completed, as a submission would. The event
// may be recorded again or destroyed straight afterwards. It must not be part of a capture.
TL_API tl_status tl_point_from_event(tl_device *device, void *event, tl_point point);

// Records the caller's event so that it completes once the point is reached. TL_NOT_READY if no
// signal for the point has been issued on this GPU, and the error of a failed semaphore. An event
// cannot fail, so it completes even if the semaphore fails later.
TL_API tl_status tl_point_to_event(tl_device *device, tl_point point, void *event);

#endif  // TIDELINE_INTEROP_H_
