// //bench:stress: random graphs from several threads, checked against a model. See
// docs/internals/stress.md.
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/common/csv.h"
#include "bench/common/progress.h"
#include "bench/common/timing.h"
#include "bench/stress/generator.h"
#include "bench/stress/promptness.h"
#include "bench/stress/soak.h"
#include "tideline/debug.h"

#define CASE_NAME "random_graphs"

enum { MOST_THREADS = 32, TICK_NS = 20000000, LOG_SECONDS = 10, DUMP_BYTES = 1 << 20 };

typedef struct request {
  bench_options options;
  uint64_t seconds, rounds;  // 0 is no limit.
  uint64_t threads, seed, patience;
  bool soak;
} request;

typedef struct run run;

typedef struct worker {
  run *run;
  uint64_t number;
  pthread_t thread;
  _Atomic uint64_t rounds;
  // Only the watching thread has these: the rounds that it last saw, and since when.
  uint64_t seen_rounds;
  double seen_at;
  _Atomic bool done;
} worker;

struct run {
  const request *asked;
  const bench_report *report;
  stress_rig rig;
  worker workers[MOST_THREADS];
  _Atomic bool stop;
};

// ---- The command line ----

typedef struct number_option {
  const char *name, *help;
  uint64_t least, most;
  uint64_t *value;
  bench_strings given;
} number_option;

static bool read_number(const number_option *option, bench_error *error) {
  for (size_t i = 0; i < option->given.count; ++i) {
    if (!bench_parse_number(option->name, option->given.items[i], option->most, option->value,
                            error)) {
      return false;
    }
    if (*option->value < option->least) {
      return bench_refuse(error, "%s must be at least %" PRIu64, option->name, option->least);
    }
  }
  return true;
}

static uint64_t fresh_seed(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t state = (uint64_t)now.tv_sec << 30 | (uint64_t)now.tv_nsec;
  return bench_random(&state) % 1000000000;
}

static bool read_request(int argc, char **argv, request *asked, bench_error *error) {
  *asked = (request){.threads = 4, .seed = fresh_seed(), .patience = 30};
  number_option numbers[] = {
      {"--seconds",
       "stop after this long (5, unless --rounds is given)",
       1,
       UINT32_MAX,
       &asked->seconds,
       {0}},
      {"--rounds", "stop each thread after this many graphs", 1, UINT32_MAX, &asked->rounds, {0}},
      {"--threads", "threads that submit (4)", 1, MOST_THREADS, &asked->threads, {0}},
      {"--seed", "decides every graph (by default a new one)", 0, INT64_MAX, &asked->seed, {0}},
      {"--patience",
       "seconds after which a graph counts as hung (30)",
       1,
       UINT32_MAX,
       &asked->patience,
       {0}},
  };
  bench_option own[BENCH_COUNT(numbers) + 1] = {
      [BENCH_COUNT(numbers)] = {"--soak", NULL,
                                "churn objects, and fail if a resource keeps rising", &asked->soak,
                                NULL}};
  for (size_t i = 0; i < BENCH_COUNT(numbers); ++i) {
    own[i] = (bench_option){numbers[i].name, "NUMBER", numbers[i].help, NULL, &numbers[i].given};
  }
  const bench_program program = {
      "stress", "Submits random graphs from several threads, and compares every byte with a model.",
      own, BENCH_COUNT(own)};
  bench_strings cases = {0};
  bench_strings_add(&cases, CASE_NAME, strlen(CASE_NAME));
  bool ok =
      bench_options_parse(&program, argc, (const char *const *)argv, &asked->options, error) &&
      bench_options_check_cases(&asked->options, &cases, error);
  for (size_t i = 0; i < BENCH_COUNT(numbers); ++i) {
    ok = ok && read_number(&numbers[i], error);
    bench_strings_free(&numbers[i].given);
  }
  if (ok && asked->options.help) bench_options_print_help(&program, &cases, stdout);
  bench_strings_free(&cases);
  if (asked->soak) asked->threads = 1;
  if (asked->seconds == 0 && asked->rounds == 0) asked->seconds = 5;
  snprintf(asked->options.variant, sizeof(asked->options.variant), "%" PRIu64 " threads",
           asked->threads);
  return ok;
}

// ---- Threads ----

static void note_round(stress_rig *rig, uint64_t round) {
  uint64_t known = 0;
  while (known < round &&
         !atomic_compare_exchange_weak_explicit(&rig->furthest_round, &known, round,
                                                memory_order_relaxed, memory_order_relaxed)) {
  }
}

static void *work(void *argument) {
  worker *self = argument;
  stress_rig *rig = &self->run->rig;
  stress_graph graph;
  stress_memory memory;
  stress_graph_open(rig, self->number, &graph);
  stress_memory_open(&graph, &memory);
  do {
    note_round(rig, graph.round + 1);
    stress_run_round(&memory);
    stress_count(&self->rounds, 1);
    stress_count(&rig->counts.rounds, 1);
  } while (graph.round != self->run->asked->rounds && !self->run->stop);
  stress_memory_close(&memory);
  stress_graph_close(&graph);
  self->done = true;
  return NULL;
}

static void *soak(void *argument) {
  worker *self = argument;
  run *state = self->run;
  stress_soak(&state->rig, state->asked->seconds, state->asked->rounds, state->report,
              &self->rounds);
  self->done = true;
  return NULL;
}

static void start(const stress_rig *rig, void *(*function)(void *), worker *self) {
  self->seen_at = bench_now();
  const int result = pthread_create(&self->thread, NULL, function, self);
  if (result != 0) stress_fail(rig, "cannot start a thread: %s", strerror(result));
}

static void tick(void) { nanosleep(&(struct timespec){.tv_nsec = TICK_NS}, NULL); }

static void print_waits(void) {
  char *text = bench_alloc(DUMP_BYTES, 1);
  bench_progress_clear();
  fprintf(stderr, "%s\n", tl_dump_waits(text, DUMP_BYTES, NULL) == TL_OK ? text : tl_last_error());
  free(text);
}

// Each thread is watched by itself, since the others may go on while it hangs.
static bool is_running(const run *state, worker *watched) {
  if (watched->done) return false;
  const uint64_t rounds = watched->rounds;
  if (rounds != watched->seen_rounds) {
    watched->seen_rounds = rounds;
    watched->seen_at = bench_now();
  } else if (bench_now() - watched->seen_at > (double)state->asked->patience) {
    print_waits();
    stress_fail(&state->rig,
                "hang: thread %" PRIu64 " has been in round %" PRIu64 " for %" PRIu64 " s",
                watched->number, rounds + 1, state->asked->patience);
  }
  return true;
}

static void watch(run *state, const bench_report *report) {
  const request *asked = state->asked;
  const stress_counts *counts = &state->rig.counts;
  const double started = bench_now();
  double next_log = LOG_SECONDS;
  for (bool running = true; running;) {
    tick();
    running = false;
    for (size_t i = 0; i < asked->threads; ++i) running |= is_running(state, &state->workers[i]);
    stress_check_findings(&state->rig);
    const double seconds = bench_now() - started;
    if (asked->seconds > 0 && seconds >= (double)asked->seconds) state->stop = true;
    char line[80];
    snprintf(line, sizeof(line), "%.0f s: %" PRIu64 " rounds, %" PRIu64 " commands", seconds,
             counts->rounds, counts->commands);
    if (seconds >= next_log && !asked->soak) {
      bench_report_note(report, "%s", line);
      next_log += LOG_SECONDS;
    }
    bench_progress("%s", line);
  }
  for (size_t i = 0; i < asked->threads; ++i) pthread_join(state->workers[i].thread, NULL);
}

static void *close_rig(void *argument) {
  worker *self = argument;
  // Half the patience, so that its message comes before that of a hang.
  stress_check_promptness(&self->run->rig, self->run->asked->patience * 500000000);
  stress_rig_close(&self->run->rig);
  self->done = true;
  return NULL;
}

// On a thread, because closing can hang too.
static void close_watched(run *state) {
  worker closer = {.run = state};
  start(&state->rig, close_rig, &closer);
  for (; !closer.done; tick()) {
    if (bench_now() - closer.seen_at > (double)state->asked->patience) {
      print_waits();
      stress_fail(&state->rig, "hang: the device has been closing for %" PRIu64 " s",
                  state->asked->patience);
    }
  }
  pthread_join(closer.thread, NULL);
}

// ---- The result ----

// A run in which these never happened has shown nothing about them.
static const char *missing_coverage(const stress_rig *rig) {
  if (rig->device.info.flags & TL_DEVICE_LEGACY_SYNC) return NULL;
  if (rig->counts.parked == 0) return "parked submission";
  if (rig->counts.stream_waits == 0) return "cross-queue wait";
  return rig->counts.reuses == 0 ? "reuse of memory in flight" : NULL;
}

static void print_result(const stress_rig *rig, double seconds, bench_report *report) {
  const bench_cell repeat = stress_repeat_command(rig);
#define PRINT(name, title) bench_report_note(report, "%14" PRIu64 "  %s", rig->counts.name, title);
  STRESS_COUNTS(PRINT)
#undef PRINT
  const char *missing = missing_coverage(rig);
  if (report->json || report->tracker) {
#define FIELD(name, title) {#name, NULL, (double)rig->counts.name},
    const bench_field fields[] = {{"repeat", repeat.text, 0}, STRESS_COUNTS(FIELD)};
#undef FIELD
    const bench_result result = {.name = CASE_NAME,
                                 .unit = "commands/s",
                                 .higher_is_better = true,
                                 .ours = (double)rig->counts.commands / seconds,
                                 .correct = !missing,
                                 .fields = fields,
                                 .field_count = BENCH_COUNT(fields)};
    bench_report_add(report, &result, NULL);
  }
  if (missing) stress_fail(rig, "the run had no %s; a longer one may", missing);
  bench_report_note(report, "No fault in %.1f s. To repeat: %s", seconds, repeat.text);
}

static void stress(const request *asked) {
  bench_report report = {.out = stdout, .json = asked->options.json};
  run state = {.asked = asked, .report = &report};
  stress_rig_open(&asked->options, asked->seed, asked->threads, &report, &state.rig);
  state.rig.soak = asked->soak;
  // The result comes after the device, which owns its name, has closed.
  const bench_cell device_name = bench_cell_text(report.device);
  report.device = device_name.text;
  bench_report_note(&report, "Running with --seed %" PRIu64 " --threads %" PRIu64 ".", asked->seed,
                    asked->threads);
  const double started = bench_now();
  for (size_t i = 0; i < asked->threads; ++i) {
    state.workers[i].run = &state;
    state.workers[i].number = i;
    start(&state.rig, asked->soak ? soak : work, &state.workers[i]);
  }
  watch(&state, &report);
  const double seconds = bench_now() - started;
  close_watched(&state);
  if (asked->soak) {
    bench_report_note(&report, "No fault, and nothing kept rising, in %.1f s.", seconds);
  } else {
    print_result(&state.rig, seconds, &report);
  }
  if (!bench_tracker_finish(&report))
    bench_exit(BENCH_EXIT_FAILED, "no fault, but tracking failed");
}

int main(int argc, char **argv) {
  request asked;
  bench_error error;
  if (!read_request(argc, argv, &asked, &error)) bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  if (!asked.options.help) stress(&asked);
  bench_options_free(&asked.options);
  return 0;
}
