// //bench:matmul: batches of matmuls through Tideline, beside cuBLAS. See docs/benchmarks.md.
#include <stdlib.h>
#include <string.h>

#include "bench/common/csv.h"
#include "bench/common/progress.h"
#include "bench/gemm/experts.h"
#include "bench/gemm/layers.h"
#include "bench/gemm/managed.h"
#include "bench/gemm/narrow.h"
#include "bench/gemm/table.h"

// The emulator leaves out cases beyond these, unless --case names them.
#define EMULATOR_FLOPS 2e9
#define EMULATOR_VARIANT_FLOPS 2e8  // Fresh or managed.

typedef struct request {
  bench_options options;
  bench_strings shape_files;
  bool verbose;
  bool managed;
  bench_strings turns;
  uint64_t turn_ms;
  bool layers, experts;
  gemm_grid_options grid;
  gemm_cases cases;
  size_t first_default;  // The cases from here on run when --case names none.
} request;

typedef struct row {
  const char *name;
  const gemm_case *work;
  bool fresh;
} row;

typedef struct plan {
  row *rows;
  size_t count;
  bench_strings left_out;
} plan;

static void add_names(const gemm_case *work, bool managed, bench_strings *names) {
  bench_strings_add(names, work->name, strlen(work->name));
  if (work->fresh_name && !managed) {
    bench_strings_add(names, work->fresh_name, strlen(work->fresh_name));
  }
}

static bool read_turn(request *asked, bench_error *error) {
  for (size_t i = 0; i < asked->turns.count; ++i) {
    if (!bench_parse_number("--turn-ms", asked->turns.items[i], 10000, &asked->turn_ms, error))
      return false;
    if (asked->turn_ms == 0) return bench_refuse(error, "--turn-ms must be at least 1");
  }
  return true;
}

// A suite, such as --layers, runs in place of the cases and prints its own tables.
static bool read_suite(request *asked, bench_error *error) {
  const gemm_grid_options *given = &asked->grid;
  const int suites = asked->layers + asked->experts + given->narrow;
  if (suites > 1 ||
      (suites && (asked->managed || asked->shape_files.count || asked->options.cases.count))) {
    return bench_refuse(error,
                        "--layers, --experts and --narrow bring their own work, so they cannot be "
                        "used with each other, or with --case, --shapes or --managed");
  }
  if (!asked->layers && !given->narrow) {
    return given->names.count + given->layers.count + given->rows.count == 0 ||
           bench_refuse(error, "--grid, --layer and --rows need --layers or --narrow");
  }
  gemm_grid grid;
  if (!gemm_grid_make(given, false, &grid, error)) return false;
  snprintf(asked->options.variant, sizeof(asked->options.variant), "grid %08x",
           gemm_grid_hash(&grid));
  return true;
}

static bool read_request(int argc, char **argv, request *asked, bench_error *error) {
  const bench_option own[] = {
      {"--shapes", "FILE", "run the batch in a CSV file: m,n,k,type,layout,count", NULL,
       &asked->shape_files},
      {"--managed", NULL, "run the small cases in managed memory, with and without prefetch",
       &asked->managed, NULL},
      {"--layers", NULL, "run a grid of linear layers and row counts, with cold weights",
       &asked->layers, NULL},
      {"--grid", "NAME", "the built-in grid: main or other", NULL, &asked->grid.names},
      {"--layer", "NxK", "use these layers in the grid; repeat it, or use commas", NULL,
       &asked->grid.layers},
      {"--rows", "M", "use these row counts in the grid; repeat it, or use commas", NULL,
       &asked->grid.rows},
      {"--experts", NULL, "run grouped matmuls and expert layers, routed on the device",
       &asked->experts, NULL},
      {"--narrow", NULL, "run a model's layers with int4, MXFP4 and FP8 weights",
       &asked->grid.narrow, NULL},
      {"--turn-ms", "MS", "the length of each side's turns", NULL, &asked->turns},
      {"--verbose", NULL, "list the time of every cuBLAS form", &asked->verbose, NULL},
  };
  const bench_program program = {
      "matmul", "Times batches of matmuls through Tideline, beside cuBLAS, and checks the results.",
      own, BENCH_COUNT(own)};
  bool ok =
      bench_options_parse(&program, argc, (const char *const *)argv, &asked->options, error) &&
      read_turn(asked, error) && read_suite(asked, error);
  gemm_cases_add_built_in(&asked->cases);
  if (asked->shape_files.count > 0) asked->first_default = asked->cases.count;
  for (size_t i = 0; ok && !asked->options.help && i < asked->shape_files.count; ++i) {
    ok = gemm_cases_add_file(&asked->cases, asked->shape_files.items[i], error);
  }
  if (!ok) return false;

  bench_strings names = {0};
  for (size_t i = 0; i < asked->cases.count; ++i) {
    add_names(&asked->cases.items[i], asked->managed, &names);
  }
  if (!asked->managed) bench_strings_add(&names, GEMM_LONG_LIST, strlen(GEMM_LONG_LIST));
  if (asked->options.help) {
    bench_options_print_help(&program, &names, stdout);
  } else {
    ok = bench_options_check_cases(&asked->options, &names, error);
  }
  bench_strings_free(&names);
  return ok;
}

static void consider(const request *asked, const bench_device *device, size_t index, bool fresh,
                     plan *rows) {
  const gemm_case *work = &asked->cases.items[index];
  const char *name = fresh ? work->fresh_name : work->name;
  const bench_strings *named = &asked->options.cases;
  const bool is_named = bench_strings_contain(named, name);
  // The small built-in cases are those that have a fresh form.
  const bool suits = !asked->managed || work->fresh_name || asked->shape_files.count > 0;
  const bool by_default = named->count == 0 && index >= asked->first_default && suits;
  if (!is_named && !by_default && !bench_strings_contain(named, work->name)) return;

  const bool too_slow = !is_named && bench_device_is_emulated(device) &&
                        gemm_case_totals(work).flops >
                            (fresh || asked->managed ? EMULATOR_VARIANT_FLOPS : EMULATOR_FLOPS);
  // A user's file is told that it cannot fit, rather than that it would be slow.
  if (!too_slow || asked->shape_files.count > 0) {
    const gemm_totals totals = gemm_case_totals(work);
    gemm_require_memory(device, work->name, totals.input_bytes + totals.output_bytes,
                        totals.output_bytes);
  }
  if (asked->managed && gemm_case_is_narrow(work)) {
    bench_exit(BENCH_EXIT_USAGE, "%s has narrow types, which --managed does not run", work->name);
  }
  if (asked->managed) gemm_managed_require_room(work);
  if (too_slow) {
    bench_strings_add(&rows->left_out, name, strlen(name));
  } else {
    rows->rows[rows->count++] = (row){name, work, fresh};
  }
}

static plan make_plan(const request *asked, const bench_device *device) {
  plan rows = {.rows = bench_alloc(2 * asked->cases.count, sizeof(row))};
  for (size_t i = 0; i < asked->cases.count; ++i) {
    consider(asked, device, i, false, &rows);
    if (asked->cases.items[i].fresh_name && !asked->managed) {
      consider(asked, device, i, true, &rows);
    }
  }
  return rows;
}

static void note_left_out(const bench_report *report, const bench_strings *names) {
  if (names->count == 0) return;
  bench_report_note(report,
                    "\nLeft out as too slow on the emulator (--case NAME runs one anyway):");
  for (size_t i = 0; i < names->count; ++i) bench_report_note(report, "  %s", names->items[i]);
}

static bool wants_long_list(const request *asked) {
  const bench_strings *named = &asked->options.cases;
  return !asked->managed && (named->count ? bench_strings_contain(named, GEMM_LONG_LIST)
                                          : asked->shape_files.count == 0);
}

static void run_rows(gemm_rig *rig, const plan *rows, const request *asked, bench_report *report) {
  size_t name_width = wants_long_list(asked) ? strlen(GEMM_LONG_LIST) : 0;
  for (size_t i = 0; i < rows->count; ++i) {
    if (strlen(rows->rows[i].name) > name_width) name_width = strlen(rows->rows[i].name);
  }
  if (asked->managed) {
    gemm_managed_start(rig->device, report, name_width);
  } else {
    gemm_table_start(report, name_width, rig->legacy == rig->device);
  }
  for (size_t i = 0; i < rows->count; ++i) {
    const row *next = &rows->rows[i];
    bench_progress("%s (%zu of %zu): computing the reference", next->name, i + 1, rows->count);
    gemm_measurement measured;
    if (gemm_case_is_narrow(next->work)) {
      gemm_narrow_measure_case(rig, next->work, &measured);
      gemm_table_add(report, next->name, next->work, &measured, asked->verbose);
      continue;
    }
    gemm_checker *checker = gemm_checker_create(next->work, &rig->values);
    if (asked->managed) {
      gemm_managed_add(rig->device, next->work, &rig->values, checker, report);
    } else {
      gemm_measure_case(rig, next->work, checker, next->fresh, &measured);
      gemm_table_add(report, next->name, next->work, &measured, asked->verbose);
    }
    gemm_checker_free(checker);
  }
  if (wants_long_list(asked)) {
    const gemm_scaling measured = gemm_measure_long_list(rig->device);
    gemm_table_add_long_list(report, &measured);
  }
  note_left_out(report, &rows->left_out);
  if (asked->shape_files.count > 0 && rows->left_out.count > 0) {
    bench_warn("not every shape file was checked, because some were left out");
    report->failed = true;
  }
}

static void run_grid(gemm_rig *rig, const request *asked, bench_report *report) {
  gemm_grid grid;
  bench_error error;
  if (!gemm_grid_make(&asked->grid, bench_device_is_emulated(rig->device), &grid, &error)) {
    bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  }
  (asked->layers ? gemm_layers_run : gemm_narrow_run)(rig, &grid, report);
}

static gemm_peer *open_peer(const bench_device *device, const bench_report *report) {
  if (bench_device_is_emulated(device)) return NULL;
  bench_progress("loading cuBLAS");
  bench_error error;
  gemm_peer *peer = gemm_peer_open(device->info.ordinal, &error);
  if (!peer) bench_report_note(report, "No cuBLAS to compare with: %s", error.message);
  return peer;
}

static bool run(const request *asked) {
  bench_report report = {.out = stdout, .json = asked->options.json};
  bench_device device;
  bench_device legacy;
  bench_device_choose(&asked->options, &report, &device);
  const tl_driver_kind driver = device.info.driver;
  const bool is_suite = asked->layers || asked->experts || asked->grid.narrow;
  plan rows = is_suite ? (plan){0} : make_plan(asked, &device);

  gemm_rig rig = {.device = &device,
                  .legacy = &device,
                  .turn_seconds = (double)asked->turn_ms * 1e-3,
                  .verbose = asked->verbose};
  rig.values.period = driver == TL_DRIVER_EMULATOR ? GEMM_SHORT_PERIOD : GEMM_LONG_PERIOD;
  if (!asked->managed && !is_suite && !(device.info.flags & TL_DEVICE_LEGACY_SYNC)) {
    bench_device_open(driver, device.info.flags | TL_DEVICE_LEGACY_SYNC, &legacy);
    rig.legacy = &legacy;
  }
  const bool constants_right = gemm_check_constants(rig.device) && gemm_check_constants(rig.legacy);
  if (constants_right) {
    bench_report_note(&report, "40 matmuls of 60x90 ones by 90x80 twos give 180 everywhere.");
    if (!asked->managed && !asked->experts) rig.peer = open_peer(&device, &report);
    if (asked->layers || asked->grid.narrow) {
      run_grid(&rig, asked, &report);
    } else if (asked->experts) {
      gemm_experts_run(&rig, &report);
    } else {
      run_rows(&rig, &rows, asked, &report);
    }
  }

  if (rig.legacy != rig.device) bench_device_close(&legacy);
  bench_device_close(&device);
  gemm_peer_close(rig.peer);
  gemm_values_free(&rig.values);
  bench_strings_free(&rows.left_out);
  free(rows.rows);
  const bool tracked = bench_tracker_finish(&report);
  return bench_check_findings(driver) && tracked && constants_right && !report.failed;
}

int main(int argc, char **argv) {
  request asked = {0};
  bench_error error;
  if (!read_request(argc, argv, &asked, &error)) bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  const bool ok = asked.options.help || run(&asked);
  gemm_cases_free(&asked.cases);
  bench_strings_free(&asked.shape_files);
  bench_strings_free(&asked.turns);
  gemm_grid_options_free(&asked.grid);
  bench_options_free(&asked.options);
  return ok ? 0 : BENCH_EXIT_FAILED;
}
