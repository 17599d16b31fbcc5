// //bench:semaphores: what ordering costs, beside plain driver code. See docs/benchmarks.md.
#include <string.h>

#include "bench/common/progress.h"
#include "bench/semaphores/measure.h"

enum { PARKED = SEM_WORK_COUNT, FLAT, CASE_COUNT };

static const char *const kNames[CASE_COUNT] = {
    [SEM_SUBMIT] = "submit",
    [SEM_HOP] = "hop",
    [SEM_ROUND_TRIP] = "round_trip",
    [SEM_PIPELINE] = "pipeline",
    [SEM_BY_ADDRESS] = "by_address",
    [PARKED] = "parked",
    [FLAT] = "flat",
};

static const bench_column kColumns[] = {
    {"case", -10}, {"Tideline", 10}, {"peer", 10}, {"the peer is", -22}, {"ratio", 5},
};

static bool read_options(int argc, char **argv, bench_options *options, bench_error *error) {
  const bench_program program = {
      "semaphores",
      "Times submissions, hand-overs and waits, beside driver code, and checks the results.", NULL,
      0};
  if (!bench_options_parse(&program, argc, (const char *const *)argv, options, error)) return false;
  bench_strings names = {0};
  for (int i = 0; i < CASE_COUNT; ++i) bench_strings_add(&names, kNames[i], strlen(kNames[i]));
  if (options->help) bench_options_print_help(&program, &names, stdout);
  const bool ok = options->help || bench_options_check_cases(options, &names, error);
  bench_strings_free(&names);
  return ok;
}

static void run_case(int which, sem_ours *ours, sem_peer *peer, bench_report *report) {
  bench_progress("%s", kNames[which]);
  bench_result result = which == PARKED ? sem_measure_parked(ours)
                        : which == FLAT ? sem_measure_flat(ours)
                                        : sem_measure_work(ours, peer, (sem_work)which);
  result.name = kNames[which];
  const bench_cell cells[BENCH_COUNT(kColumns)] = {
      bench_cell_text(result.name),
      bench_cell_number(result.ours, which == FLAT ? 0 : 2, result.unit),
      bench_cell_number(result.peer, 2, result.unit),
      bench_cell_text(result.peer_name),
      bench_cell_number(bench_result_ratio(&result), 2, ""),
  };
  bench_report_add(report, &result, cells);
}

static bool run(const bench_options *options) {
  bench_report report = {.out = stdout,
                         .json = options->json,
                         .columns = kColumns,
                         .column_count = BENCH_COUNT(kColumns)};
  bench_device device;
  bench_device_choose(options, &report, &device);
  const tl_driver_kind driver = device.info.driver;
  sem_ours ours;
  sem_ours_open(&device, &ours);
  sem_peer opened;
  sem_peer *peer = bench_device_is_emulated(&device) ? NULL : &opened;
  if (peer) sem_peer_open(device.info.ordinal, peer);

  const bool by_default = options->cases.count == 0;
  for (int i = 0; i < CASE_COUNT; ++i) {
    if (by_default ? i != FLAT : bench_strings_contain(&options->cases, kNames[i])) {
      run_case(i, &ours, peer, &report);
    }
  }
  if (by_default) bench_report_note(&report, "\nLeft out as slow: --case flat.");

  if (peer) sem_peer_close(peer);
  sem_ours_close(&ours);
  bench_device_close(&device);
  const bool tracked = bench_tracker_finish(&report);
  return bench_check_findings(driver) && tracked && !report.failed;
}

int main(int argc, char **argv) {
  bench_options options;
  bench_error error;
  if (!read_options(argc, argv, &options, &error)) {
    bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  }
  const bool ok = options.help || run(&options);
  bench_options_free(&options);
  return ok ? 0 : BENCH_EXIT_FAILED;
}
