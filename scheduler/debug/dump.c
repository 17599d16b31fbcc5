// Puts the dump into words.
#include "scheduler/debug/dump.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "tideline/debug.h"

// Where each kind of list is cut.
enum { MOST_QUEUES = 32, MOST_JOBS = 8, MOST_JOB_WAITS = 4, MOST_WAITS = 16 };

typedef struct writer {
  const tl_dump *dump;
  char *text;
  size_t capacity;
  size_t length;  // May pass the capacity.
} writer;

__attribute__((format(printf, 2, 3))) static void put(writer *out, const char *format, ...) {
  const size_t room = out->length < out->capacity ? out->capacity - out->length : 0;
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(room ? out->text + out->length : NULL, room, format, arguments);
  va_end(arguments);
  out->length += length > 0 ? (size_t)length : 0;
}

// The caller's text must not start a line of its own, or steer a terminal.
static void put_escaped(writer *out, const char *text) {
  for (const unsigned char *at = (const unsigned char *)text; *at; ++at) {
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) {
      put(out, "\\u%04x", *++at);
    } else if (*at < ' ' || *at == 0x7f || *at == '\\') {
      put(out, "\\x%02x", *at);
    } else {
      put(out, "%c", *at);
    }
  }
}

static void put_label(writer *out, const char *label) {
  put(out, "'");
  put_escaped(out, label[0] ? label : "unlabelled");
  put(out, "'");
}

static void put_cut(writer *out, const char *indent, size_t count, size_t most, const char *what) {
  if (count > most) {
    put(out, "%s... and %zu more %s\n", indent, count - most, what);
  }
}

static void put_job_name(writer *out, const tl_dump_job *job) {
  put(out, "#%" PRIu64, job->sequence);
  if (job->label[0]) {
    put(out, " ");
    put_label(out, job->label);
  }
}

static void put_job_and_queue(writer *out, size_t index) {
  const tl_dump_job *job = &out->dump->jobs[index];
  put_job_name(out, job);
  put(out, " on ");
  put_label(out, out->dump->queues[job->queue].label);
}

static const char *cycle_kind(const tl_dump *dump, const tl_dump_wait *wait) {
  const size_t queue = dump->jobs[wait->point.job].queue;
  if (wait->signaller == wait->point.job) {
    return ", which is the waiter itself";
  }
  return dump->jobs[wait->signaller].queue == queue && dump->queues[queue].in_order &&
                 wait->signaller > wait->point.job
             ? ", which is behind it on its in-order queue"
             : ", which waits for it in a cycle";
}

static void put_wait(writer *out, const tl_dump_wait *wait) {
  put(out, "waits for ");
  if (wait->for_buffer) {
    put_escaped(out, wait->buffer.text);
    put(out, ": ");
  } else {
    put_label(out, wait->label);
    put(out, " >= %" PRIu64 " (at %" PRIu64 "): ", wait->point.value, wait->reached);
  }
  if (wait->verdict == TL_DUMP_UNSIGNALLED) {
    put(out, wait->for_buffer ? "its alloc has not been submitted\n"
                              : "no submitted signal is that high\n");
    return;
  }
  put(out, wait->for_buffer ? "to be allocated by " : "to be signalled by ");
  put_job_and_queue(out, wait->signaller);
  put(out, "%s\n",
      wait->verdict == TL_DUMP_CYCLE   ? cycle_kind(out->dump, wait)
      : wait->verdict == TL_DUMP_STUCK ? ", which is stuck"
                                       : "");
}

// Lists, of the first `limit` waits, those with one of the verdicts, in the verdicts' order.
static void put_waits(writer *out, const char *heading, size_t limit,
                      const tl_dump_verdict *verdicts) {
  size_t count = 0;
  for (; *verdicts != TL_DUMP_OPEN; ++verdicts) {
    for (size_t i = 0; i < limit; ++i) {
      const tl_dump_wait *wait = &out->dump->waits[i];
      if (wait->verdict != *verdicts || ++count > MOST_WAITS) {
        continue;
      }
      put(out, "%s  ", count == 1 ? heading : "");
      if (wait->point.job == TL_DUMP_NOBODY) {
        put(out, "%s", wait->host);
      } else {
        put_job_and_queue(out, wait->point.job);
      }
      put(out, " ");
      put_wait(out, wait);
    }
  }
  put_cut(out, "  ", count, MOST_WAITS, "waits");
}

static void put_job(writer *out, const tl_dump_job *job, const tl_dump_job *first) {
  put(out, "  ");
  put_job_name(out, job);
  put(out, " is %s%s",
      job->state == TL_JOB_ISSUED         ? "issued"
      : job->state == TL_JOB_TRANSFERRING ? "transferring"
                                          : "parked",
      job->failing ? " and has failed" : "");
  if (job->held_back) {
    put(out, " behind ");
    put_job_name(out, first);
  }
  put(out, "\n");
  size_t count = 0;
  for (size_t i = 0; i < job->wait_count; ++i) {
    const tl_dump_wait *wait = &out->dump->waits[job->first_wait + i];
    if (wait->verdict != TL_DUMP_MET && ++count <= MOST_JOB_WAITS) {
      put(out, "    ");
      put_wait(out, wait);
    }
  }
  put_cut(out, "    ", count, MOST_JOB_WAITS, "waits");
}

static void put_jobs(writer *out, size_t first, size_t count, const char *what) {
  for (size_t i = 0; i < count && i < MOST_JOBS; ++i) {
    put_job(out, &out->dump->jobs[first + i], &out->dump->jobs[first]);
  }
  put_cut(out, "  ", count, MOST_JOBS, what);
}

static void put_queue(writer *out, const tl_dump_queue *queue) {
  put(out, "Queue ");
  put_label(out, queue->label);
  put(out, " (%s, device %" PRIu32 "%s):\n", queue->in_order ? "in order" : "out of order",
      queue->ordinal, queue->lost ? ", which is lost" : "");
  if (queue->locked) {
    put(out, "  is locked by a thread that may be blocked in the driver\n");
  }
  if (queue->error) {
    put(out, "  holds an error%s: ", queue->in_order ? ", which fails all later work" : "");
    put_escaped(out, tl_error_message(queue->error));
    put(out, "\n");
  }
  put_jobs(out, queue->first_job, queue->issued_count, "issued");
  put_jobs(out, queue->first_job + queue->issued_count, queue->pending_count, "parked");
}

// The locked queues come first, so that a cut does not hide them.
static void put_queues(writer *out) {
  size_t count = 0;
  for (int locked = 1; locked >= 0; --locked) {
    for (size_t i = 0; i < out->dump->queue_count; ++i) {
      const tl_dump_queue *queue = &out->dump->queues[i];
      const bool busy =
          queue->locked || queue->error || queue->issued_count || queue->pending_count;
      if (busy && queue->locked == locked && ++count <= MOST_QUEUES) {
        put_queue(out, queue);
      }
    }
  }
  put_cut(out, "", count, MOST_QUEUES, "queues");
}

static void put_gaps(writer *out) {
  size_t locked = 0;
  for (size_t i = 0; i < out->dump->queue_count; ++i) {
    locked += out->dump->queues[i].locked;
  }
  if (locked) {
    put(out, "Locked queues: %zu. Their work is not all shown, and may satisfy any wait below.\n",
        locked);
  }
  if (out->dump->locked_semaphores) {
    put(out, "Locked semaphores: %zu. The hosts that wait for them are not shown.\n",
        out->dump->locked_semaphores);
  }
}

static void put_dump(writer *out) {
  const tl_dump *dump = out->dump;
  put_gaps(out);
  put_waits(out, "Waits that nothing submitted can satisfy:\n", dump->wait_count,
            (const tl_dump_verdict[]){TL_DUMP_CYCLE, TL_DUMP_UNSIGNALLED, TL_DUMP_OPEN});
  put_waits(out, "Waits that are stuck behind those:\n", dump->wait_count,
            (const tl_dump_verdict[]){TL_DUMP_STUCK, TL_DUMP_OPEN});
  put_queues(out);
  put_waits(
      out, "On the host:\n", dump->host_wait_count,
      (const tl_dump_verdict[]){TL_DUMP_UNSIGNALLED, TL_DUMP_STUCK, TL_DUMP_COMING, TL_DUMP_OPEN});
  if (out->length == 0) {
    put(out, "Nothing waits.\n");
  }
}

tl_status tl_dump_waits(char *text, size_t capacity, size_t *out_length) {
  TL_REFUSE_IN_CHILD();
  if (capacity) {
    TL_REQUIRE(text);
  }
  TL_TRY(tl_check_unlocked("dump"));
  tl_dump dump = {0};
  tl_status status = tl_dump_copy(&dump);
  status = status == TL_OK ? tl_dump_judge(&dump) : status;
  if (status == TL_OK) {
    writer out = {.dump = &dump, .capacity = capacity};
    out.text = text;
    put_dump(&out);
    if (out_length) {
      *out_length = out.length;
    }
  }
  tl_dump_clear(&dump);
  return status;
}
