// A job: one submission, from the call that makes it until its signals are reached or have failed.
#ifndef SCHEDULER_QUEUE_JOB_H_
#define SCHEDULER_QUEUE_JOB_H_

#include "scheduler/issue/run.h"
#include "scheduler/queue/queue.h"

typedef struct tl_job tl_job;

typedef struct tl_job_wait {
  tl_waiter waiter;
  tl_semaphore *semaphore;  // Retained.
  tl_job *job;
} tl_job_wait;

typedef struct tl_job_signal {
  tl_promise promise;
  tl_semaphore *semaphore;  // Retained.
} tl_job_signal;

typedef enum tl_job_state {
  TL_JOB_NEW,           // Not yet in its queue.
  TL_JOB_PARKED,        // In `pending`.
  TL_JOB_TRANSFERRING,  // In `pending`, while a thread carries out one of its transfers.
  TL_JOB_ISSUED,        // Has left `pending` with all of its work on the stream.
  TL_JOB_FAILED,        // Has left `pending` without.
} tl_job_state;

struct tl_job {
  // One reference lasts until its waits are cancelled, and each queued task has one.
  tl_refcount refs;
  tl_queue *queue;  // Retained.
  char label[TL_LABEL_SIZE];
  tl_job_wait *waits;
  tl_job_signal *signals;
  size_t wait_count, signal_count;
  size_t wait_capacity, signal_capacity;

  // What it still needs before it can be issued: unmet waits, its buffers, and being queued.
  atomic_size_t blockers;
  tl_error *_Atomic error;  // Set once.
  tl_task ready_task, failed_task, transfer_task;
  tl_completion completion;
  tl_transfer transfer;
  tl_fence transfer_after;
  tl_transfer_gate gate;

  // Guarded by the queue's lock; `link` by its issued_lock once the job has left `pending`.
  tl_job_state state;
  uint64_t sequence;
  tl_dlist link;
  tl_run run;
  bool started;
  bool failure_noted;  // Its error has reached the queue and the jobs after it.
  struct {
    uint64_t id;  // 0 if it is not in the trace file.
    uint64_t issued_at;
    bool parked;
  } trace;
};

// Checks nothing of the submission but its list.
tl_status tl_job_submit(tl_queue *queue, const tl_submission *submission);

// Fails every job that is not yet issued. The queue is locked.
void tl_jobs_fail_pending(tl_queue *queue, tl_error *error);

// For a spare job.
void tl_job_destroy(tl_job *job);

#endif  // SCHEDULER_QUEUE_JOB_H_
