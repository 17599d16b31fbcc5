#include "scheduler/queue/tracing.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"

// ---- Queues ----

static const char *queue_name(const tl_queue *queue) {
  return queue->label[0] ? queue->label : "unlabelled";
}

// A lane keeps its track while its label stays, or each converted event would get one.
void tl_tracing_name_queue(tl_queue *queue) {
  tl_lane *lane = queue->lane;
  if (lane->owner->trace_group && (!lane->track || strcmp(lane->track_label, queue->label) != 0)) {
    char name[TL_LABEL_SIZE + 8];
    (void)snprintf(name, sizeof name, "queue %s", queue_name(queue));
    lane->track = tl_profiler_add_track(lane->owner->trace_group, name);
    memcpy(lane->track_label, queue->label, TL_LABEL_SIZE);
  }
}

// ---- Slices of a queue's track ----

// Work on a stream. It does not refer to its job, so that tracing changes no job's lifetime.
typedef struct slice {
  tl_completion completion;
  tl_lane *lane;
  uint32_t track;
  uint64_t submission, issued_at;
  bool is_wait;
  char name[2 * TL_LABEL_SIZE + 32];
} slice;

// Viewers drop a slice that overlaps another once its times have been rounded.
enum { GAP_NS = 10 };

// A stream runs in order, so its work starts when it was issued or when the work before it ended.
static void end_slice(tl_completion *completion) {
  slice *work = TL_CONTAINER(completion, slice, completion);
  tl_lane *lane = work->lane;
  uint64_t before = lane->track_end, start = 0, end = 0;
  do {
    start = tl_max(work->issued_at, before + GAP_NS);
    end = tl_max(tl_now_ns(), start + 2 * GAP_NS);
  } while (!atomic_compare_exchange_weak(&lane->track_end, &before, end));
  const bool lost = !tl_fence_seen((tl_fence){lane, completion->ticket});
  const uint32_t group = lane->owner->trace_group;
  tl_profiler_write((tl_trace_event){
      TL_TRACE_SLICE, work->name, group, work->track, start, end - start,
      .fields = TL_TRACE_FIELDS({"submission", .number = work->submission},
                                {lost ? "error" : NULL, .text = "the device was lost"})});
  if (!work->is_wait) {
    tl_profiler_write((tl_trace_event){TL_TRACE_FLOW_END, "submission", group, work->track,
                                       start + GAP_NS, .id = work->submission});
  }
  tl_free(work);
}

// Whatever fails here costs only a slice.
static void watch_stream(const tl_job *job, tl_fence end, const char *name, bool is_wait) {
  tl_lane *lane = end.lane;
  slice *work = job->trace.id ? tl_malloc(sizeof *work) : NULL;
  if (!work || tl_fence_record(end) != TL_OK) {
    tl_free(work);
    return;
  }
  *work = (slice){.completion = {.ticket = end.ticket, .run = end_slice},
                  .lane = lane,
                  .track = lane->track,
                  .submission = job->trace.id,
                  .issued_at = job->trace.issued_at,
                  .is_wait = is_wait};
  (void)snprintf(work->name, sizeof work->name, "%.*s", (int)sizeof work->name - 1, name);
  if (tl_lane_add_completion(lane, &work->completion)) {
    (void)tl_fence_watch(end);
  } else {
    end_slice(&work->completion);
  }
}

// ---- Submissions ----

static const char *job_name(const tl_job *job) { return job->label[0] ? job->label : "submission"; }

static void mark_flow(const tl_job *job, tl_trace_phase phase) {
  if (job->trace.id) {
    tl_profiler_write((tl_trace_event){phase, "submission", .id = job->trace.id});
  }
}

void tl_tracing_begin_submit(tl_job *job, const tl_submission *submission) {
  static _Atomic uint64_t last_id;
  const bool in_file = job->queue->lane->track && (tl_profiler_sinks & TL_PROFILER_FILE);
  job->trace.id = in_file ? ++last_id : 0;
  tl_points_text waits, signals;
  tl_profiler_begin(
      "submit", job->label,
      TL_TRACE_FIELDS(
          {"submission", .number = job->trace.id}, {"queue", .text = queue_name(job->queue)},
          {"waits", .text = tl_points_describe(submission->waits, submission->wait_count, &waits)},
          {"signals",
           .text = tl_points_describe(submission->signals, submission->signal_count, &signals)},
          {"commands", .number = job->run.program ? job->run.program->command_count : 0}));
  mark_flow(job, TL_TRACE_FLOW_START);
}

// The waits that are not reached and, as asked, have no signal issued or one on another queue.
static const char *describe_waits(const tl_job *job, bool promised, tl_points_text *out_text) {
  tl_point points[TL_POINTS_DESCRIBED];
  size_t count = 0;
  for (size_t i = 0; i < job->wait_count; ++i) {
    const tl_job_wait *wait = &job->waits[i];
    const tl_point point = {wait->semaphore, wait->waiter.node.key};
    const bool wanted = promised ? wait->waiter.fence.lane != job->queue->lane
                                 : point.semaphore->highest_promise < point.value;
    if (wanted && point.semaphore->value < point.value && count++ < TL_POINTS_DESCRIBED) {
      points[count - 1] = point;
    }
  }
  return tl_points_describe(points, count, out_text);
}

static void set_parked(tl_job *job, bool parked, const tl_trace_field *fields) {
  if (job->trace.id && job->trace.parked != parked) {
    char name[TL_LABEL_SIZE + 16];
    (void)snprintf(name, sizeof name, "parked on %s", queue_name(job->queue));
    tl_profiler_write((tl_trace_event){parked ? TL_TRACE_ASYNC_BEGIN : TL_TRACE_ASYNC_END, name,
                                       job->queue->lane->owner->trace_group, .id = job->trace.id,
                                       .fields = fields});
    job->trace.parked = parked;
  }
}

void tl_tracing_note_parked(tl_job *job) {
  tl_points_text text;
  const char *missing = describe_waits(job, false, &text);
  const char *other = job->blockers ? "an alloc, or another GPU" : "earlier work of its queue";
  set_parked(job, true,
             TL_TRACE_FIELDS({"submission", .number = job->trace.id}, {"label", .text = job->label},
                             {"for", .text = *missing ? missing : other}));
}

void tl_tracing_note_failed(tl_job *job) {
  if (job->trace.id) {
    set_parked(job, false, NULL);
    tl_profiler_write((tl_trace_event){
        TL_TRACE_INSTANT, "failed", job->queue->lane->owner->trace_group, job->queue->lane->track,
        .fields =
            TL_TRACE_FIELDS({"submission", .number = job->trace.id}, {"label", .text = job->label},
                            {"error", .text = tl_error_message(job->error)})});
    tl_profiler_flush();
  }
}

void tl_tracing_begin_issue(tl_job *job) {
  set_parked(job, false, NULL);
  job->trace.issued_at = job->started ? job->trace.issued_at : tl_now_ns();
  tl_profiler_begin("issue", job->label,
                    TL_TRACE_FIELDS({"submission", .number = job->trace.id},
                                    {"queue", .text = queue_name(job->queue)}));
  mark_flow(job, TL_TRACE_FLOW_STEP);
}

void tl_tracing_note_stream_wait(tl_job *job) {
  tl_points_text text;
  char name[sizeof text + 8];
  const char *awaited = describe_waits(job, true, &text);
  if (*awaited) {
    (void)snprintf(name, sizeof name, "wait %s", awaited);
    watch_stream(job, tl_lane_fence(job->queue->lane), name, true);
  }
}

void tl_tracing_note_issued(tl_job *job, tl_fence end) {
  watch_stream(job, end, job_name(job), false);
}
