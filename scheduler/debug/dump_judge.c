// Gives each wait of a dump its verdict, by playing the submitted work forward.
//
// The first round runs whatever can run, and the waits that it meets are coming. Then the waits
// that nobody signals are granted, and a second round finds what is stuck only on those. Whatever
// is left waits for something else that is left, so following it leads into a cycle.
#include <stdlib.h>

#include "base/alloc.h"
#include "scheduler/debug/dump.h"

typedef struct progress {
  size_t missing;  // Its open waits, and one for a job that holds it back. Zero once it is ready.
  size_t walk;     // 1 + the job from which the search for cycles first came here.
} progress;

typedef struct judge {
  tl_dump *dump;
  // Both sorted by timeline, then value. In `waits`, `job` is an index into the dump's waits.
  tl_dump_point *waits, *signals;
  size_t *passed;  // At a timeline's first wait: how many of its waits the signals have passed.
  progress *jobs;
  size_t *ready;
  size_t ready_count, run_count;
} judge;

static int compare_points(const void *left, const void *right) {
  const tl_dump_point *a = left;
  const tl_dump_point *b = right;
  if (a->timeline != b->timeline) {
    return a->timeline < b->timeline ? -1 : 1;
  }
  if (a->value != b->value) {
    return a->value < b->value ? -1 : 1;
  }
  return (a->job > b->job) - (a->job < b->job);
}

// The lowest point of at least `value` on the timeline, or NULL.
static const tl_dump_point *find(const tl_dump_point *points, size_t count, uintptr_t timeline,
                                 uint64_t value) {
  const tl_dump_point wanted = {timeline, value, 0};
  size_t low = 0;
  for (size_t high = count; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (compare_points(&points[middle], &wanted) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < count && points[low].timeline == timeline ? &points[low] : NULL;
}

static void unblock(judge *state, size_t job) {
  if (job != TL_DUMP_NOBODY && state->jobs[job].missing && --state->jobs[job].missing == 0) {
    state->ready[state->ready_count++] = job;
  }
}

static void decide(judge *state, tl_dump_wait *wait, tl_dump_verdict verdict, size_t signaller) {
  if (wait->verdict == TL_DUMP_OPEN) {
    wait->verdict = verdict;
    wait->signaller = signaller;
    unblock(state, wait->point.job);
  }
}

static void play_signal(judge *state, tl_dump_point signal, tl_dump_verdict verdict) {
  const size_t count = state->dump->wait_count;
  const tl_dump_point *first = find(state->waits, count, signal.timeline, 0);
  if (!first) {
    return;
  }
  size_t *passed = &state->passed[first - state->waits];
  for (const tl_dump_point *wait = first + *passed;
       wait < state->waits + count && wait->timeline == signal.timeline &&
       wait->value <= signal.value;
       ++wait, ++*passed) {
    decide(state, &state->dump->waits[wait->job], verdict, signal.job);
  }
}

static void play(judge *state, tl_dump_verdict verdict) {
  const tl_dump *dump = state->dump;
  while (state->run_count < state->ready_count) {
    const size_t index = state->ready[state->run_count++];
    const tl_dump_job *job = &dump->jobs[index];
    for (size_t i = 0; i < job->signal_count; ++i) {
      play_signal(state, dump->signals[job->first_signal + i], verdict);
    }
    if (index + 1 < dump->job_count && job[1].held_back) {
      unblock(state, index + 1);
    }
  }
}

static void start(judge *state) {
  tl_dump *dump = state->dump;
  for (size_t i = 0; i < dump->wait_count; ++i) {
    state->waits[i] = (tl_dump_point){dump->waits[i].point.timeline, dump->waits[i].point.value, i};
  }
  for (size_t i = 0; i < dump->signal_count; ++i) {
    state->signals[i] = dump->signals[i];
  }
  qsort(state->waits, dump->wait_count, sizeof *state->waits, compare_points);
  qsort(state->signals, dump->signal_count, sizeof *state->signals, compare_points);
  for (size_t i = 0; i < dump->job_count; ++i) {
    const tl_dump_job *job = &dump->jobs[i];
    const bool parked = job->state == TL_JOB_PARKED && !job->failing;
    state->jobs[i].missing = 1 + (parked ? job->wait_count + job->held_back : 0);
    unblock(state, i);
  }
  for (size_t i = 0; i < dump->value_count; ++i) {
    play_signal(state, dump->values[i], TL_DUMP_MET);
  }
}

static const tl_dump_point *lowest_signal(const judge *state, const tl_dump_wait *wait) {
  return find(state->signals, state->dump->signal_count, wait->point.timeline, wait->point.value);
}

// For a job that is left: the wait that keeps it so, or NULL if the job before it does.
static tl_dump_wait *obstacle(const judge *state, size_t index) {
  const tl_dump_job *job = &state->dump->jobs[index];
  if (job->held_back && state->jobs[index - 1].missing) {
    return NULL;
  }
  tl_dump_wait *wait = &state->dump->waits[job->first_wait];
  while (wait->verdict != TL_DUMP_OPEN) {
    ++wait;
  }
  return wait;
}

static void mark_cycle_from(judge *state, size_t first) {
  size_t at = first;
  while (!state->jobs[at].walk) {
    state->jobs[at].walk = first + 1;
    const tl_dump_wait *wait = obstacle(state, at);
    at = wait ? lowest_signal(state, wait)->job : at - 1;
  }
  if (state->jobs[at].walk != first + 1) {
    return;
  }
  const size_t entry = at;
  do {
    tl_dump_wait *wait = obstacle(state, at);
    at = wait ? lowest_signal(state, wait)->job : at - 1;
    if (wait) {
      wait->verdict = TL_DUMP_CYCLE;
      wait->signaller = at;
    }
  } while (at != entry);
}

static void run(judge *state) {
  tl_dump *dump = state->dump;
  start(state);
  play(state, TL_DUMP_COMING);
  for (size_t i = 0; i < dump->wait_count; ++i) {
    if (!lowest_signal(state, &dump->waits[i])) {
      decide(state, &dump->waits[i], TL_DUMP_UNSIGNALLED, TL_DUMP_NOBODY);
    }
  }
  play(state, TL_DUMP_STUCK);
  for (size_t i = 0; i < dump->job_count; ++i) {
    if (state->jobs[i].missing) {
      mark_cycle_from(state, i);
    }
  }
  for (size_t i = 0; i < dump->wait_count; ++i) {
    tl_dump_wait *wait = &dump->waits[i];
    if (wait->verdict == TL_DUMP_OPEN) {
      wait->verdict = TL_DUMP_STUCK;
      wait->signaller = lowest_signal(state, wait)->job;
    }
  }
}

tl_status tl_dump_judge(tl_dump *dump) {
  judge state = {.dump = dump,
                 .waits = tl_calloc(dump->wait_count + 1, sizeof(tl_dump_point)),
                 .signals = tl_calloc(dump->signal_count + 1, sizeof(tl_dump_point)),
                 .passed = tl_calloc(dump->wait_count + 1, sizeof(size_t)),
                 .jobs = tl_calloc(dump->job_count + 1, sizeof(progress)),
                 .ready = tl_calloc(dump->job_count + 1, sizeof(size_t))};
  const bool allocated = state.waits && state.signals && state.passed && state.jobs && state.ready;
  if (allocated) {
    run(&state);
  }
  tl_free(state.waits);
  tl_free(state.signals);
  tl_free(state.passed);
  tl_free(state.jobs);
  tl_free(state.ready);
  return allocated ? TL_OK : TL_NO_HOST_MEMORY("the dump");
}
