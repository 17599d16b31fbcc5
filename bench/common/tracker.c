#include "bench/common/tracker.h"

#include <errno.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "bench/common/file.h"
#include "bench/common/json.h"
#include "bench/common/plot.h"

typedef struct bench_tracker {
  const bench_options *options;
  bench_history history;
  json_t *run;      // As it will be stored.
  json_t *results;  // The array in `run`.
} bench_tracker;

static bool check_plot(const bench_options *options, bench_error *error) {
  if (!options->plot) return true;
  char *plot = bench_file_resolve(options->plot);
  char *history = bench_file_resolve(options->history ? options->history : "");
  struct stat a, b;
  bool ok = true;
  if (options->history && stat(plot, &a) == 0 && stat(history, &b) == 0 && a.st_dev == b.st_dev &&
      a.st_ino == b.st_ino) {
    ok = bench_refuse(error, "--plot %s would replace the history", options->plot);
  } else if (access(dirname(plot), W_OK | X_OK) != 0) {
    ok = bench_refuse(error, "cannot write %s: %s", options->plot, strerror(errno));
  }
  free(plot);
  free(history);
  return ok;
}

// Runs are compared only within a mode, so it names every setting that changes their speed.
static bench_cell mode_of(const tl_device_info *device, const char *variant) {
  const char *family = getenv("TIDELINE_KERNELS");
  const bool forced = family && *family && strcmp(family, "auto") != 0;
  return bench_cell_format(
      "%s, %s%s%s%s%s%s", device->flags & TL_DEVICE_LEGACY_SYNC ? "legacy sync" : "async",
      bench_memory_name(device),
      device->flags & TL_DEVICE_BATCH_INVARIANT ? ", batch-invariant" : "",
      forced ? ", kernels " : "", forced ? family : "", *variant ? ", " : "", variant);
}

static json_t *start_run(const bench_options *options, const char *commit,
                         const tl_device_info *device, const bench_report *report) {
  char now[32];
  struct tm parts;
  strftime(now, sizeof(now), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
  const bench_cell mode = mode_of(device, options->variant);
  const bench_field fields[] = {
      {"version", NULL, BENCH_HISTORY_VERSION},
      {"time", now, NAN},
      {"commit", commit, NAN},
      {"card", report->device, NAN},
      {"driver", report->driver, NAN},
      {"driver_version", NULL, device->driver_version},
      {"program", options->program, NAN},
      {"mode", mode.text, NAN},
  };
  json_t *run = json_object();
  bench_fields_add(run, fields, BENCH_COUNT(fields));
  return run;
}

bool bench_tracker_start(const bench_options *options, const char *commit,
                         const tl_device_info *device, bench_report *report, bench_error *error) {
  if (!options->history && !options->plot) return true;
  bench_history history = {0};
  const bool opened = !options->history || (bench_history_append(options->history, "", error) &&
                                            bench_history_read(options->history, &history, error));
  if (!opened || !check_plot(options, error)) {
    bench_history_free(&history);
    return false;
  }
  bench_tracker *tracker = bench_alloc(1, sizeof(*tracker));
  *tracker =
      (bench_tracker){options, history, start_run(options, commit, device, report), json_array()};
  json_object_set_new(tracker->run, "results", tracker->results);
  report->tracker = tracker;
  return true;
}

void bench_tracker_add(bench_tracker *tracker, const bench_result *result) {
  json_array_append_new(tracker->results, bench_result_json(result, NULL, NULL));
}

// Prints a case's change since the latest earlier run that has it, and is false for a regression.
static bool compare_case(const bench_report *report, const bench_run *run, const char *name,
                         int width) {
  const bench_tracker *tracker = report->tracker;
  const bench_figure *now = bench_run_find(run, name);
  for (const bench_run *earlier = run; now && earlier != tracker->history.runs;) {
    --earlier;
    const bench_figure *then =
        bench_runs_compare(earlier, run) ? bench_run_find(earlier, name) : NULL;
    if (!then || strcmp(then->unit, now->unit) != 0) continue;
    const double percent =
        100 * bench_figure_score(now, now->ours) / bench_figure_score(now, then->ours);
    bench_report_note(report, "  %-*s  %+7.1f%%  %.6g -> %.6g %s  (%s, %.10s)", width, name,
                      percent - 100, then->ours, now->ours, now->unit, earlier->commit,
                      earlier->time);
    // The margin keeps rounding from failing a case that is exactly at the limit.
    if (percent >= tracker->options->fail_below - 1e-9) return true;
    bench_warn("%s is at %.1f%% of its last performance, which is below %g%%", name, percent,
               tracker->options->fail_below);
    return false;
  }
  bench_report_note(report, "  %-*s  %s", width, name,
                    now ? "no earlier result" : "not compared: wrong, or zero");
  return true;
}

static bool compare(const bench_report *report, const bench_run *run) {
  bench_report_note(report, "\nChange since the last run on %s (%s); plus is better:", run->card,
                    run->mode);
  size_t width = 0;
  for (size_t i = 0; i < run->count; ++i) {
    if (strlen(run->figures[i].name) > width) width = strlen(run->figures[i].name);
  }
  bool ok = true;
  for (size_t i = 0; i < run->count; ++i) {
    ok &= compare_case(report, run, run->figures[i].name, (int)width);
  }
  return ok;
}

static bool warn_unless(bool ok, const bench_error *error) {
  if (!ok) bench_warn("%s", error->message);
  return ok;
}

// The run is read back from its own line, so that it is compared exactly as it will be later.
static bool conclude(const bench_report *report, bench_tracker *tracker, const char *line) {
  const bench_options *options = tracker->options;
  bench_history *history = &tracker->history;
  bench_error error;
  if (!warn_unless(bench_history_add(history, line, &error), &error)) return false;
  const bench_run *run = &history->runs[history->count - 1];
  bool ok = true;
  if (options->history) {
    ok &= warn_unless(bench_history_append(options->history, line, &error), &error);
    ok &= compare(report, run);
  }
  if (options->plot) {
    const bench_strings all = {0};
    ok &= warn_unless(bench_plot(options->plot, history, run, &all, options->ratios_only, &error),
                      &error);
  }
  return ok;
}

bool bench_tracker_finish(bench_report *report) {
  bench_tracker *tracker = report->tracker;
  if (!tracker) return true;
  const bool empty = json_array_size(tracker->results) == 0;
  if (empty) bench_warn("no case ran, so nothing is recorded or drawn");
  const size_t size = json_dumpb(tracker->run, NULL, 0, BENCH_JSON_FORMAT);
  char *line = bench_alloc(size + 2, 1);
  json_dumpb(tracker->run, line, size, BENCH_JSON_FORMAT);
  line[size] = '\n';
  const bool ok = empty || conclude(report, tracker, line);
  free(line);
  bench_history_free(&tracker->history);
  json_decref(tracker->run);
  free(tracker);
  report->tracker = NULL;
  return ok;
}

bool bench_tracker_plot_stored(const bench_options *options, bench_error *error) {
  bench_history history = {0};
  bool ok = check_plot(options, error) && bench_history_read(options->history, &history, error);
  size_t count = history.count;
  while (count && strcmp(history.runs[count - 1].program, options->program) != 0) --count;
  if (ok && count == 0) {
    ok = bench_refuse(error, "%s has no run of %s", options->history, options->program);
  } else if (ok) {
    ok = bench_plot(options->plot, &history, &history.runs[count - 1], &options->cases,
                    options->ratios_only, error);
  }
  bench_history_free(&history);
  return ok;
}
