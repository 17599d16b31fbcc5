// A wrapped queue's work while its stream is being captured. No job is made for it: it joins the
// caller's graph within the call, or is refused.
#ifndef SCHEDULER_QUEUE_CAPTURED_H_
#define SCHEDULER_QUEUE_CAPTURED_H_

#include "scheduler/queue/queue.h"

tl_status tl_queue_submit_captured(tl_queue *queue, tl_capture *capture,
                                   const tl_submission *submission);
tl_status tl_queue_alloc_captured(tl_queue *queue, tl_capture *capture, tl_pool *pool,
                                  uint64_t size, tl_buffer **out_buffer);

#endif  // SCHEDULER_QUEUE_CAPTURED_H_
