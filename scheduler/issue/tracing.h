// How a run's steps appear in a profiler. Callers ask tl_profiler_is_on() first.
#ifndef SCHEDULER_ISSUE_TRACING_H_
#define SCHEDULER_ISSUE_TRACING_H_

#include "base/profiler.h"
#include "scheduler/issue/run.h"

// Ranges of the thread: the run's next step, and the graph that replays `steps` from there. Both
// end with the number of matmul launches that they took.
TL_COLD void tl_tracing_begin_step(const tl_run *run);
TL_COLD void tl_tracing_begin_replay(const tl_run *run, size_t steps);
TL_COLD void tl_tracing_end_step(uint64_t launches);

#endif  // SCHEDULER_ISSUE_TRACING_H_
