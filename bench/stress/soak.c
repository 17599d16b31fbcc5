#include "bench/stress/soak.h"

#include <dirent.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/common/peer_cuda.h"
#include "bench/common/random.h"
#include "bench/common/timing.h"
#include "bench/stress/churn.h"
#include "bench/stress/serving.h"
#include "bench/stress/trend.h"
#include "tideline/emulator.h"

enum { ROUNDS_A_SAMPLE = 16, SERVING_ONE_IN = 16 };
enum { THREADS, DESCRIPTORS, RESIDENT, PINNED, DEVICE, RESOURCES };

#define MIB 0x1p20

// A rise within the slack is no trend: caches fill, and rare peaks set their sizes.
static const struct {
  const char *name;
  double slack;
} kResources[RESOURCES] = {{"threads", 4},
                           {"descriptors", 8},
                           {"resident MiB", 24},
                           {"pinned MiB", 16},
                           {"device MiB", 64}};

static double count_entries(const stress_rig *rig, const char *path) {
  DIR *folder = opendir(path);
  if (!folder) stress_fail(rig, "cannot read %s", path);
  double count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

static double resident_bytes(const stress_rig *rig) {
  char line[128], *second = NULL;
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file || !fgets(line, sizeof line, file)) stress_fail(rig, "cannot read /proc/self/statm");
  fclose(file);
  (void)strtod(line, &second);
  return strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE);
}

// On a GPU, the device memory is that of all processes, and only staging counts as pinned. What
// else is pinned there is resident too.
static void sample(const stress_rig *rig, const bench_cuda *cuda, double *lowest) {
  double now[RESOURCES] = {count_entries(rig, "/proc/self/task"),
                           count_entries(rig, "/proc/self/fd"), resident_bytes(rig) / MIB};
  if (bench_device_is_emulated(&rig->device)) {
    tl_emulator_ledger ledger = {.struct_size = sizeof ledger};
    STRESS_TRY(rig, tl_emulator_get_ledger(rig->device.info.ordinal, &ledger));
    now[PINNED] = (double)ledger.registered_bytes / MIB;
    now[DEVICE] = (double)ledger.reserved_bytes / MIB;
  } else {
    tl_staging_stats staging = {.struct_size = sizeof staging};
    size_t free_bytes = 0, total_bytes = 0;
    STRESS_TRY(rig, tl_device_get_staging_stats(rig->device.handle, &staging));
    // A serving episode leaves no context current.
    if (cuda->cuCtxSetCurrent(cuda->context) || cuda->cuMemGetInfo(&free_bytes, &total_bytes))
      stress_fail(rig, "cuMemGetInfo failed");
    now[PINNED] = (double)staging.pinned_bytes / MIB;
    now[DEVICE] = (double)(total_bytes - free_bytes) / MIB;
  }
  for (size_t i = 0; i < RESOURCES; ++i) lowest[i] = fmin(lowest[i], now[i]);
}

static void judge(const stress_rig *rig, double lowest[STRESS_PERIODS][RESOURCES]) {
  for (size_t i = 0; i < RESOURCES; ++i) {
    double own[STRESS_PERIODS];
    for (size_t period = 0; period < STRESS_PERIODS; ++period) own[period] = lowest[period][i];
    if (stress_keeps_rising(own, kResources[i].slack)) {
      stress_fail(rig, "the soak's %s keep rising, from %.0f to %.0f", kResources[i].name, own[1],
                  own[STRESS_PERIODS - 1]);
    }
  }
}

void stress_soak(stress_rig *rig, uint64_t seconds, uint64_t rounds, const bench_report *report,
                 _Atomic uint64_t *progress) {
  const bool on_gpu = !bench_device_is_emulated(&rig->device);
  bench_cuda cuda;
  bench_error error;
  if (on_gpu && !bench_cuda_open(rig->device.info.ordinal, &cuda, &error)) {
    stress_fail(rig, "%s", error.message);
  }
  bench_report_note(report, "The lowest in each tenth of the run:\n%10s%10s%14s%14s%14s%14s%14s",
                    "rounds", "failed", kResources[0].name, kResources[1].name, kResources[2].name,
                    kResources[3].name, kResources[4].name);
  double lowest[STRESS_PERIODS][RESOURCES];
  uint64_t random = rig->seed, round = 0, failed = 0;
  const double start = bench_now();
  for (uint64_t period = 1; period <= STRESS_PERIODS; ++period) {
    double *own = lowest[period - 1];
    for (size_t i = 0; i < RESOURCES; ++i) own[i] = INFINITY;
    do {
      rig->furthest_round = ++round;
      failed += stress_churn(rig, bench_random(&random));
      if (round % SERVING_ONE_IN == 0) stress_serving_episode(rig, bench_random(&random));
      if (round % ROUNDS_A_SAMPLE == 0 || isinf(own[0])) sample(rig, &cuda, own);
      stress_count(progress, 1);
      stress_count(&rig->counts.rounds, 1);
    } while ((!rounds || round * STRESS_PERIODS < rounds * period) &&
             (!seconds || (bench_now() - start) * STRESS_PERIODS < (double)(seconds * period)));
    bench_report_note(report, "%10" PRIu64 "%10" PRIu64 "%14.0f%14.0f%14.1f%14.1f%14.1f", round,
                      failed, own[0], own[1], own[2], own[3], own[4]);
  }
  if (on_gpu) bench_cuda_close(&cuda);
  judge(rig, lowest);
}
