// How submissions appear in a profiler. Callers ask tl_profiler_is_on() first.
#ifndef SCHEDULER_QUEUE_TRACING_H_
#define SCHEDULER_QUEUE_TRACING_H_

#include "base/profiler.h"
#include "scheduler/queue/job.h"

// Gives the queue's lane a track, if its device has a group of them.
TL_COLD void tl_tracing_name_queue(tl_queue *queue);

// Begins a range of the thread, for a job that is not yet in its queue.
TL_COLD void tl_tracing_begin_submit(tl_job *job, const tl_submission *submission);

// The rest are called with the job's queue locked.

TL_COLD void tl_tracing_note_parked(tl_job *job);
TL_COLD void tl_tracing_note_failed(tl_job *job);

// Begins a range of the thread. After each staged transfer the job is issued again.
TL_COLD void tl_tracing_begin_issue(tl_job *job);

// The stream has just been given the job's waits; or has all of its work, up to `end`. Each
// records an event, and has a thread watch for it, to see when the stream gets that far.
TL_COLD void tl_tracing_note_stream_wait(tl_job *job);
TL_COLD void tl_tracing_note_issued(tl_job *job, tl_fence end);

#endif  // SCHEDULER_QUEUE_TRACING_H_
