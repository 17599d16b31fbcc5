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
  tl_job *job;  // Set while the job is findable. The promise's node is then in `pending_signals`.
} tl_job_signal;

typedef enum tl_job_state {
  TL_JOB_NEW,           // Not yet in its queue.
  TL_JOB_PARKED,        // In `pending`.
  TL_JOB_TRANSFERRING,  // In `pending`, while a thread carries out one of its transfers.
  TL_JOB_ISSUED,        // Has left `pending` with all of its work on the stream.
  TL_JOB_FAILED,        // Has left `pending` without.
} tl_job_state;

// Called when one of a job's waits or use sets is ready, or has failed. See tl_waiter for `found`.
typedef void (*tl_job_notify)(tl_job *job, tl_error *error, bool found);

struct tl_job {
  // One reference lasts until its waits are cancelled, and each queued task has one.
  tl_refcount refs;
  tl_queue *queue;  // Retained.
  char label[TL_LABEL_SIZE];
  tl_job_wait *waits;
  tl_job_signal *signals;
  size_t wait_count, signal_count;
  // A single wait or signal is kept in the job. Separate blocks would scatter a long backlog over
  // the heap, and issuing it would miss the cache.
  tl_job_wait only_wait, *many_waits;
  tl_job_signal only_signal, *many_signals;
  size_t wait_capacity, signal_capacity;

  // It can be issued at zero. There is 1 for each unmet wait, 1 for each use set with a buffer
  // whose alloc has not been issued, and 1 until it is in `pending`.
  atomic_size_t blockers;
  tl_job_notify notify;
  tl_error *_Atomic error;  // Set once.
  tl_task ready_task, failed_task, transfer_task;
  tl_completion completion;
  tl_transfer transfer;
  tl_fence transfer_after;
  bool transfer_due;             // The watcher has seen `transfer_after` complete.
  atomic_bool borrows;           // It has come to a transfer.
  atomic_bool transfer_claimed;  // By the thread that carries it out, or by a cancel.
  tl_download *downloads;        // Those that are on the stream.
  tl_transfer_gate gate;

  // Guarded by the queue's lock; `link` by its issued_lock once the job has left `pending`.
  tl_job_state state;
  uint64_t sequence;
  tl_dlist link;
  tl_run run;
  tl_snapshot *snapshot;  // For a checker, until it leaves `pending`. Otherwise NULL.
  bool started, findable;
  struct {
    uint64_t id;  // 0 if it is not in the trace file.
    uint64_t issued_at;
    bool parked;
  } trace;

  // Changed with the queue's issued_lock held.
  atomic_bool failure_noted;  // Its error has reached the queue and the jobs after it.
  bool listed;                // It is in the queue's `issued`, or has been.
  bool unattended;            // Its queue had been released by then.
  tl_job *next_overdue;
};

// Plans the list, begins its run and starts the waits, or changes nothing. The job has two
// references: the caller's, and the one that lasts until its waits are cancelled.
tl_status tl_job_create(tl_queue *queue, const tl_submission *submission, tl_job_notify notify,
                        tl_job **out_job);
void tl_job_release(tl_job *job);

// After this no semaphore notifies the job.
void tl_job_cancel_waits(tl_job *job);

// True if this is the job's first error.
bool tl_job_set_error(tl_job *job, tl_error *error);

// Stops its host copies, and fails its semaphores with its error.
void tl_job_break_signals(tl_job *job);

// Takes a parked job out of `pending`. The queue is locked.
void tl_job_leave_pending(tl_job *job, tl_job_state state);

// Drops the reference that lasts until the waits are cancelled, for a job whose signals are not
// promised.
void tl_job_let_go(tl_job *job);

// Adds a job to its queue's `issued`. False if it has failed meanwhile, or the queue has overdue
// jobs.
bool tl_job_list_issued(tl_job *job);

// Keeps such a job there until the recorded fence has completed. Then it keeps or breaks its
// promises, cancels its waits and drops their reference.
void tl_job_await_completion(tl_job *job, tl_fence end);

// With the queue locked: its pending job that has this signal, or NULL. It first makes every
// pending job findable by its signals, so that a program which never cancels pays nothing for that.
tl_job *tl_job_find_pending(tl_queue *queue, tl_point signal);

// For a spare job.
void tl_job_destroy(tl_job *job);

#endif  // SCHEDULER_QUEUE_JOB_H_
