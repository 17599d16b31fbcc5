// //bench:pool: allocation and transfers, beside the driver's own. See docs/benchmarks.md.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/file.h"
#include "bench/common/progress.h"
#include "bench/pool/measure.h"

#define GIB 0x1p30

static const char *const kTraces[] = {"bert_encode", "llama_generate", "mixtral_generate"};
static const char kMean[] = "traces_geomean";

// How a case's figures become rows.
typedef struct style {
  const char *unit;
  double scale;  // A rate is this over the seconds; a time is this times the seconds.
  bool is_rate;
  const char *peer_name;
  bool has_reserved;
} style;

static const style kTrace = {"ns", 1e9, false, "driver pool", true};
static const style kChurn = {"Mpairs/s", 1e-6, true, "driver pool", true};
static const style kTransfer = {"GB/s", 1e-9, true, "driver copy", false};
static const style kWake = {"GB/s", 1e-9, true, "pinned upload", false};
static const style kScaling = {"ns", 1e9, false, "ours, 10,000 live", false};

enum { CHURN_1, CHURN_8, UPLOAD, DOWNLOAD, LIVE_BLOCKS, WAKE, OTHER_COUNT };

static const struct {
  const char *name;
  const style *style;
} kOthers[OTHER_COUNT] = {
    [CHURN_1] = {"churn_1", &kChurn},           [CHURN_8] = {"churn_8", &kChurn},
    [UPLOAD] = {"upload", &kTransfer},          [DOWNLOAD] = {"download", &kTransfer},
    [LIVE_BLOCKS] = {"live_blocks", &kScaling}, [WAKE] = {"wake", &kWake},
};

typedef struct request {
  bench_options options;
  bench_strings files, budget_ratios;
  double budget_ratio;
  bench_strings trace_names;  // Of the files, or else of the built-in traces.
  pool_script *traces;        // One for each name, and empty unless it is to run.
} request;

static bench_cell reserved_name(const char *name) {
  bench_cell cell;
  snprintf(cell.text, sizeof(cell.text), "%s_reserved", name);
  return cell;
}

static bool is_named(const request *asked, const char *name) {
  const bench_cell reserved = reserved_name(name);
  return bench_strings_contain(&asked->options.cases, name) ||
         bench_strings_contain(&asked->options.cases, reserved.text);
}

static void add_names(bench_strings *names, const char *name, const style *rows) {
  const bench_cell reserved = reserved_name(name);
  bench_strings_add(names, name, strlen(name));
  if (rows->has_reserved) bench_strings_add(names, reserved.text, strlen(reserved.text));
}

static void name_traces(request *asked) {
  for (size_t i = 0; i < asked->files.count; ++i) {
    char *stem = bench_file_stem(asked->files.items[i]);
    bench_strings_add(&asked->trace_names, stem, strlen(stem));
    free(stem);
  }
  for (size_t i = 0; asked->files.count == 0 && i < BENCH_COUNT(kTraces); ++i) {
    bench_strings_add(&asked->trace_names, kTraces[i], strlen(kTraces[i]));
  }
}

static bool read_trace(request *asked, size_t index, bench_error *error) {
  pool_script *trace = &asked->traces[index];
  if (asked->files.count > 0) return pool_script_read(asked->files.items[index], trace, error);
  char relative[128];
  snprintf(relative, sizeof(relative), "bench/traces/%s.csv", asked->trace_names.items[index]);
  char *path = bench_file_find_data(relative, error);
  const bool ok = path && pool_script_read(path, trace, error);
  free(path);
  return ok;
}

static bool read_elastic_options(request *asked, bench_error *error) {
  if (is_named(asked, kOthers[WAKE].name) && !asked->options.elastic) {
    return bench_refuse(error, "the case wake needs --elastic");
  }
  if (asked->budget_ratios.count == 0) return true;
  const char *text = asked->budget_ratios.items[0];
  char *end = NULL;
  asked->budget_ratio = strtod(text, &end);
  if (asked->budget_ratios.count > 1 || *end ||
      !(asked->budget_ratio >= 1 && asked->budget_ratio <= 1000)) {
    return bench_refuse(
        error, "--budget-ratio is '%s', but must be one number from 1 to 1000, such as 1.05", text);
  }
  snprintf(asked->options.variant, sizeof(asked->options.variant), "budget ratio %g",
           asked->budget_ratio);
  return true;
}

static bool read_request(int argc, char **argv, request *asked, bench_error *error) {
  const bench_option own[] = {
      {"--trace", "FILE", "replay the allocs and frees in a CSV file: op,id,bytes", NULL,
       &asked->files},
      {"--budget-ratio", "RATIO", "give each trace a budget of this times its peak live bytes",
       NULL, &asked->budget_ratios},
  };
  const bench_program program = {
      "pool", "Times allocation and transfers, beside the driver's own, and checks the results.",
      own, BENCH_COUNT(own)};
  bench_options *options = &asked->options;
  if (!bench_options_parse(&program, argc, (const char *const *)argv, options, error)) return false;
  name_traces(asked);
  const bench_strings *traces = &asked->trace_names;
  bench_strings names = {0};
  for (size_t i = 0; i < traces->count; ++i) add_names(&names, traces->items[i], &kTrace);
  if (traces->count > 1) add_names(&names, kMean, &kTrace);
  for (size_t i = 0; i < OTHER_COUNT; ++i) add_names(&names, kOthers[i].name, kOthers[i].style);
  if (options->help) bench_options_print_help(&program, &names, stdout);
  bool ok = options->help || (bench_options_check_cases(options, &names, error) &&
                              read_elastic_options(asked, error));
  bench_strings_free(&names);

  asked->traces = bench_alloc(traces->count, sizeof(pool_script));
  const bool all = options->cases.count == 0 || is_named(asked, kMean);
  for (size_t i = 0; ok && !options->help && i < traces->count; ++i) {
    if (all || is_named(asked, traces->items[i])) ok = read_trace(asked, i, error);
  }
  return ok;
}

static void add_row(bench_report *report, const bench_result *result, int decimals) {
  const bench_cell cells[] = {
      bench_cell_text(result->name),
      bench_cell_number(result->ours, decimals, result->unit),
      bench_cell_number(result->peer, decimals, result->unit),
      bench_cell_text(result->peer_name),
      bench_cell_number(bench_result_ratio(result), 2, ""),
  };
  bench_report_add(report, result, cells);
}

static void add_rows(bench_report *report, const char *name, const style *rows,
                     const pool_figures *figures) {
  const double *seconds = figures->seconds;
  double shown[POOL_SIDES];
  for (size_t i = 0; i < POOL_SIDES; ++i) {
    shown[i] = rows->is_rate ? rows->scale / seconds[i] : rows->scale * seconds[i];
  }
  bench_result result = {.name = name,
                         .unit = rows->unit,
                         .higher_is_better = rows->is_rate,
                         .ours = shown[POOL_OURS],
                         .peer = shown[POOL_PEER],
                         .peer_name = isnan(seconds[POOL_PEER]) ? NULL : rows->peer_name,
                         .correct = figures->correct};
  add_row(report, &result, rows->is_rate ? 2 : 1);
  if (!rows->has_reserved) return;
  const bench_cell reserved = reserved_name(name);
  result.name = reserved.text;
  result.unit = "x";
  result.higher_is_better = false;
  result.ours = figures->reserved[POOL_OURS];
  result.peer = figures->reserved[POOL_PEER];
  add_row(report, &result, 3);
}

static void run_traces(const request *asked, const pool_rig *rig, bench_report *report) {
  const size_t count = asked->trace_names.count;
  pool_figures mean = {{1, 1}, {1, 1}, true};
  size_t measured = 0;
  for (size_t i = 0; i < count; ++i) {
    if (asked->traces[i].body.count == 0) continue;
    const char *name = asked->trace_names.items[i];
    bench_progress("%s", name);
    pool_figures figures = pool_measure_trace(rig, name, &asked->traces[i]);
    if (asked->options.elastic && rig->budget_ratio &&
        figures.reserved[POOL_OURS] > rig->budget_ratio) {
      bench_warn("%s: Tideline reserved more than its budget", name);
      figures.correct = false;
    }
    add_rows(report, name, &kTrace, &figures);
    for (size_t side = 0; side < POOL_SIDES; ++side) {
      mean.seconds[side] *= pow(figures.seconds[side], 1 / (double)count);
      mean.reserved[side] *= pow(figures.reserved[side], 1 / (double)count);
    }
    mean.correct &= figures.correct;
    ++measured;
  }
  if (count > 1 && measured == count) add_rows(report, kMean, &kTrace, &mean);
}

static void run_others(const request *asked, const pool_rig *rig, bench_report *report) {
  const bool by_default =
      asked->options.cases.count == 0 && asked->files.count == 0 && !asked->budget_ratio;
  for (size_t i = 0; i < OTHER_COUNT; ++i) {
    const char *name = kOthers[i].name;
    if (!(by_default && (i != WAKE || asked->options.elastic)) && !is_named(asked, name)) continue;
    bench_progress("%s", name);
    const pool_figures figures = i == CHURN_1       ? pool_measure_churn(rig, name, 1)
                                 : i == CHURN_8     ? pool_measure_churn(rig, name, 8)
                                 : i == WAKE        ? pool_measure_wake(rig, name)
                                 : i == LIVE_BLOCKS ? pool_measure_live_blocks(rig, name)
                                                    : pool_measure_transfer(rig, name, i == UPLOAD);
    add_rows(report, name, kOthers[i].style, &figures);
  }
}

static void require_memory(const request *asked, const bench_device *device) {
  for (size_t i = 0; i < asked->trace_names.count; ++i) {
    if (asked->traces[i].peak_bytes <= device->info.memory_bytes) continue;
    bench_exit(BENCH_EXIT_USAGE, "%s needs %.1f GiB of device memory, but %s has %.1f GiB",
               asked->trace_names.items[i], (double)asked->traces[i].peak_bytes / GIB,
               device->info.name, (double)device->info.memory_bytes / GIB);
  }
}

static int name_width(const request *asked) {
  size_t longest = strlen(kMean);
  for (size_t i = 0; i < asked->trace_names.count; ++i) {
    const size_t length = strlen(asked->trace_names.items[i]);
    if (length > longest) longest = length;
  }
  return (int)(longest + strlen("_reserved"));
}

static bool run(const request *asked) {
  const bench_column columns[] = {
      {"case", -name_width(asked)}, {"Tideline", 15}, {"peer", 14},
      {"the peer is", -17},         {"ratio", 7},
  };
  bench_report report = {.out = stdout,
                         .json = asked->options.json,
                         .columns = columns,
                         .column_count = BENCH_COUNT(columns)};
  bench_device device;
  bench_device_choose(&asked->options, &report, &device);
  const tl_driver_kind driver = device.info.driver;
  require_memory(asked, &device);
  pool_rig rig = {.sides = {pool_ours(&device)},
                  .budget_ratio = asked->budget_ratio,
                  .emulated = bench_device_is_emulated(&device)};
  if (rig.emulated) {
    bench_report_note(&report, "Here churns are shorter, and a transfer is 16 MiB instead of 512.");
  } else {
    rig.sides[POOL_PEER] = pool_peer_open(device.info.ordinal);
    if (!rig.sides[POOL_PEER].create_pool) {
      bench_report_note(&report, "The driver has no pools on this GPU to compare with.");
    }
  }
  run_traces(asked, &rig, &report);
  run_others(asked, &rig, &report);
  if (!rig.emulated) pool_peer_close(&rig.sides[POOL_PEER]);
  bench_device_close(&device);
  const bool tracked = bench_tracker_finish(&report);
  return bench_check_findings(driver) && tracked && !report.failed;
}

int main(int argc, char **argv) {
  request asked = {0};
  bench_error error;
  if (!read_request(argc, argv, &asked, &error)) bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  const bool ok = asked.options.help || run(&asked);
  for (size_t i = 0; i < asked.trace_names.count; ++i) pool_script_free(&asked.traces[i]);
  free(asked.traces);
  bench_strings_free(&asked.trace_names);
  bench_strings_free(&asked.files);
  bench_strings_free(&asked.budget_ratios);
  bench_options_free(&asked.options);
  return ok ? 0 : BENCH_EXIT_FAILED;
}
