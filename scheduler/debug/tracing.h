// How submissions and their steps appear in a profiler. Callers ask tl_profiler_is_on() first.
#ifndef SCHEDULER_DEBUG_TRACING_H_
#define SCHEDULER_DEBUG_TRACING_H_

#include "base/profiler.h"
#include "scheduler/queue/job.h"

#define TL_HOOK __attribute__((cold)) void

// Gives the queue's lane a track, if its device has a group of them.
TL_HOOK tl_tracing_name_queue(tl_queue *queue);

// Begins a range of the thread, for a job that no other thread knows of yet.
TL_HOOK tl_tracing_begin_submit(tl_job *job, const tl_submission *submission);

// The rest are called with the job's queue locked.

TL_HOOK tl_tracing_note_parked(tl_job *job);
TL_HOOK tl_tracing_note_failed(tl_job *job);

// Begins a range of the thread. After each staged transfer the job is issued again.
TL_HOOK tl_tracing_begin_issue(tl_job *job);

// The stream has just been given the job's waits; or has all of its work, up to `end`. Each
// records an event, and has a thread watch for it, to see when the stream gets that far.
TL_HOOK tl_tracing_note_stream_wait(tl_job *job);
TL_HOOK tl_tracing_note_issued(tl_job *job, tl_fence end);

// Ranges of the thread: the run's next step, and the graph that replays `steps` from there. Both
// end with the number of matmul launches that they took.
TL_HOOK tl_tracing_begin_step(const tl_run *run);
TL_HOOK tl_tracing_begin_replay(const tl_run *run, size_t steps);
TL_HOOK tl_tracing_end_step(uint64_t launches);

#endif  // SCHEDULER_DEBUG_TRACING_H_
