// What the library tells profilers: the file that TIDELINE_TRACE names, and NVTX ranges. A process
// has one of each, which stay on once they have started.
//
// Any thread may call anything here, under any lock. Strings may hold any bytes.
#ifndef BASE_PROFILER_H_
#define BASE_PROFILER_H_

#include <stdatomic.h>

#include "base/trace_event.h"

enum { TL_PROFILER_FILE = 1 << 0, TL_PROFILER_NVTX = 1 << 1 };

extern __attribute__((visibility("hidden"))) atomic_uint tl_profiler_sinks;

// All that a hook costs when nothing listens.
static inline bool tl_profiler_is_on(void) {
  return __builtin_expect(atomic_load_explicit(&tl_profiler_sinks, memory_order_relaxed) != 0, 0);
}

// Starts what the environment asks for. If a file is being written, it gets a group of tracks with
// this name; otherwise `out_group` gets 0.
tl_status tl_profiler_add_group(const char *name, uint32_t *out_group);

// A track of a group, for slices that do not overlap.
uint32_t tl_profiler_add_track(uint32_t group, const char *name);

// A range of the calling thread, called "action subject". `subject` may be NULL or empty. Ranges
// nest, and either end may carry fields.
__attribute__((cold)) void tl_profiler_begin(const char *action, const char *subject,
                                             const tl_trace_field *fields);
__attribute__((cold)) void tl_profiler_end(const tl_trace_field *fields);

// Ends a range with the status of what it covered.
__attribute__((cold)) void tl_profiler_end_with(tl_status status);

// Goes to the file alone. With no group, it is an event of the calling thread.
__attribute__((cold)) void tl_profiler_write(tl_trace_event event);

// For a thread that is about to block: if it never returns, the file shows why.
__attribute__((cold)) void tl_profiler_flush(void);

// The same for a thread that polls, and so may call often.
__attribute__((cold)) void tl_profiler_flush_if_due(void);

#endif  // BASE_PROFILER_H_
