// The wait dump: a copy of who waits for what, and a verdict on each wait.
//
// A buffer counts as a timeline too: its alloc signals 1, and work that names it waits for that.
#ifndef SCHEDULER_DEBUG_DUMP_H_
#define SCHEDULER_DEBUG_DUMP_H_

#include "scheduler/queue/job.h"

#define TL_DUMP_NOBODY SIZE_MAX

typedef struct tl_dump_point {
  uintptr_t timeline;  // The address of a semaphore or a buffer, which may be gone.
  uint64_t value;
  size_t job;  // Whose wait or signal it is. TL_DUMP_NOBODY for a host's wait.
} tl_dump_point;

typedef enum tl_dump_verdict {
  TL_DUMP_OPEN,  // Not judged yet.
  TL_DUMP_MET,
  TL_DUMP_COMING,       // Its signaller needs nothing more from the caller.
  TL_DUMP_UNSIGNALLED,  // Nothing submitted signals a value that high.
  TL_DUMP_CYCLE,        // Its signaller needs the waiter to run first.
  TL_DUMP_STUCK,        // Its signallers depend on a wait of the two kinds above.
} tl_dump_verdict;

typedef struct tl_dump_wait {
  tl_dump_point point;
  const char *host;  // What waits, if no job does. A literal.
  bool for_buffer;
  union {
    char label[TL_LABEL_SIZE];  // The semaphore's.
    tl_buffer_name buffer;
  };
  uint64_t reached;
  tl_dump_verdict verdict;
  size_t signaller;  // A job, for the verdicts that have one.
} tl_dump_wait;

typedef struct tl_dump_job {
  size_t queue;
  uint64_t sequence;
  char label[TL_LABEL_SIZE];
  tl_job_state state;
  bool failing;
  bool held_back;  // By the job before it in the array, on an in-order queue.
  size_t first_wait, wait_count, first_signal, signal_count;
} tl_dump_job;

typedef struct tl_dump_queue {
  char label[TL_LABEL_SIZE];
  uint32_t ordinal;
  bool in_order;
  bool locked;      // Its error and the jobs that are not yet issued could not be read.
  tl_error *error;  // Retained.
  bool lost;
  size_t first_job, issued_count, pending_count;  // The issued ones come first.
} tl_dump_queue;

// Zero is empty. It refers to no queue, semaphore or buffer, so it needs no lock.
typedef struct tl_dump {
  tl_dump_queue *queues;
  tl_dump_job *jobs;
  tl_dump_wait *waits;  // The hosts' come first.
  tl_dump_point *signals;
  tl_dump_point *values;  // Of the semaphores, read last. A failed one has UINT64_MAX.
  size_t queue_count, job_count, wait_count, signal_count, value_count;
  size_t queue_capacity, job_capacity, wait_capacity, signal_capacity, value_capacity;
  size_t host_wait_count;
  size_t locked_semaphores;  // Whose hosts' waits could not be read.
} tl_dump;

// Both fail only for want of host memory. The dump is cleared afterwards in any case.
tl_status tl_dump_copy(tl_dump *dump);
tl_status tl_dump_judge(tl_dump *dump);
void tl_dump_clear(tl_dump *dump);

#endif  // SCHEDULER_DEBUG_DUMP_H_
