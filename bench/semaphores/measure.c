#include "bench/semaphores/measure.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/common/progress.h"
#include "bench/common/timing.h"

#define TURN_SECONDS 0.025

enum {
  TURNS = 8,
  LONG_CHAIN = 100000,
  SHORT_CHAIN = 10000,
  CHAIN_STACK_BYTES = 256 * 1024,  // Under three bytes for each link.
  FLAT_ROUND = 1000000,
  FLAT_ROUNDS = 10,
  FLAT_LIMIT_KIB = 1024,
  FLAT_STALL_NS = 200000000,
};

bench_result sem_measure_work(sem_ours *ours, sem_peer *peer, sem_work work) {
  if (peer && work == SEM_PIPELINE && !peer->pool) peer = NULL;
  bench_contender contenders[] = {{.run = sem_ours_runs[work], .context = ours},
                                  {.run = sem_peer_runs[work], .context = peer, .seconds = NAN}};
  sem_ours_poison(ours);
  if (peer) sem_peer_poison(peer);
  bench_time_in_turns(contenders, peer ? 2 : 1, peer ? TURNS : BENCH_MIN_REPEATS, TURN_SECONDS);

  sem_matrix output = sem_ours_read(ours);
  bool correct = sem_check("Tideline", work, &output);
  if (peer) {
    output = sem_peer_read(peer);
    correct = sem_check("the peer", work, &output) && correct;
  }
  const double scale = work == SEM_PIPELINE ? 1e6 / SEM_PIPELINE_STEPS : 1e6;
  const char *peer_name = work == SEM_PIPELINE     ? "driver pool and events"
                          : work == SEM_BY_ADDRESS ? "bare launch"
                                                   : "driver events";
  return (bench_result){.unit = "us",
                        .ours = contenders[0].seconds * scale,
                        .peer = contenders[1].seconds * scale,
                        .peer_name = peer ? peer_name : NULL,
                        .correct = correct};
}

typedef struct chain {
  sem_ours *ours;
  tl_queue *queue;  // Out of order.
  uint64_t links;
} chain;

static void run_chain(void *context, uint64_t iterations) {
  const chain *work = context;
  tl_point *last = &work->ours->last[0];
  for (uint64_t i = 0; i < iterations; ++i) {
    const uint64_t start = last->value + 1;
    for (uint64_t link = work->links; link-- > 0;) {
      const tl_point wait = {last->semaphore, start + link};
      const tl_point signal = {last->semaphore, start + link + 1};
      sem_submit(work->queue, &wait, work->ours->fills[sem_is_last(link, work->links)], &signal);
    }
    last->value = start + work->links;
    BENCH_TRY(tl_semaphore_signal(last->semaphore, start));
    sem_wait_for(*last);
  }
}

static void *time_chains(void *contenders) {
  bench_time_in_turns(contenders, 2, BENCH_MIN_REPEATS, TURN_SECONDS);
  return NULL;
}

static void run_on_small_stack(void *(*run)(void *), void *context) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  int error = pthread_attr_setstacksize(&attributes, CHAIN_STACK_BYTES);
  if (error == 0) error = pthread_create(&thread, &attributes, run, context);
  if (error != 0) bench_exit(BENCH_EXIT_FAILED, "cannot start a thread: %s", strerror(error));
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
}

static bool everything_parked(tl_queue *queue) {
  tl_queue_counters counters = {.struct_size = sizeof(counters)};
  BENCH_TRY(tl_queue_get_counters(queue, &counters));
  if (counters.parked == counters.submissions) return true;
  bench_warn("only %" PRIu64 " of %" PRIu64 " submissions parked", counters.parked,
             counters.submissions);
  return false;
}

bench_result sem_measure_parked(sem_ours *ours) {
  const tl_queue_options options = {.struct_size = sizeof(options), .flags = TL_QUEUE_OUT_OF_ORDER};
  tl_queue *queue = NULL;
  BENCH_TRY(tl_queue_create(ours->device->handle, &options, &queue));
  chain chains[] = {{ours, queue, LONG_CHAIN}, {ours, queue, SHORT_CHAIN}};
  bench_contender contenders[] = {{.run = run_chain, .context = &chains[0]},
                                  {.run = run_chain, .context = &chains[1]}};
  sem_ours_poison(ours);
  run_on_small_stack(time_chains, contenders);
  const sem_matrix output = sem_ours_read(ours);
  const bool correct = sem_check_filled("Tideline", &output) && everything_parked(queue);
  tl_queue_release(queue);
  return (bench_result){.unit = "us",
                        .ours = contenders[0].seconds * 1e6 / LONG_CHAIN,
                        .peer = contenders[1].seconds * 1e6 / SHORT_CHAIN,
                        .peer_name = "our chain of 10,000",
                        .correct = correct};
}

static double resident_kib(void) {
  char line[256];
  FILE *file = fopen("/proc/self/statm", "re");
  const char *pages = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
  if (!pages) bench_exit(BENCH_EXIT_FAILED, "cannot read /proc/self/statm");
  (void)fclose(file);
  return strtod(pages, NULL) * (double)sysconf(_SC_PAGESIZE) / 1024;
}

// Work in flight needs memory, up to what the driver's queue holds. A stall fills that queue in the
// first round, so that a later backlog is not taken for growth.
static void stall(sem_ours *ours) {
  tl_list *list = bench_device_begin(ours->device);
  BENCH_TRY(tl_list_delay(list, FLAT_STALL_NS));
  ++ours->last[0].value;
  sem_submit(ours->queues[0], NULL, list, &ours->last[0]);
  tl_list_release(list);
}

bench_result sem_measure_flat(sem_ours *ours) {
  sem_ours_poison(ours);
  stall(ours);
  double first = 0;
  double most = 0;
  for (int round = 0; round < FLAT_ROUNDS; ++round) {
    bench_progress("flat: %d of %d million submissions", round, FLAT_ROUNDS);
    for (int i = 0; i < FLAT_ROUND; ++i) {
      const bool last = sem_is_last(round, FLAT_ROUNDS) && sem_is_last(i, FLAT_ROUND);
      ++ours->last[0].value;
      sem_submit(ours->queues[0], NULL, ours->fills[last], &ours->last[0]);
    }
    most = fmax(most, resident_kib());
    if (round == 0) first = most;
  }
  sem_wait_for(ours->last[0]);
  const sem_matrix output = sem_ours_read(ours);
  const bool flat = most - first < FLAT_LIMIT_KIB;
  if (!flat) bench_warn("resident memory grew from %.0f to %.0f KiB", first, most);
  return (bench_result){.unit = "KiB",
                        .ours = most - first,
                        .peer = NAN,
                        .correct = sem_check_filled("Tideline", &output) && flat};
}
