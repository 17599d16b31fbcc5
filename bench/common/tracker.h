// Keeps a run's results, and at its end compares, records and plots them as the options ask.
#ifndef BENCH_COMMON_TRACKER_H_
#define BENCH_COMMON_TRACKER_H_

#include "bench/common/options.h"
#include "bench/common/report.h"

// Gives the report a tracker, if the options need one; they must outlive it. The report names its
// device already. The files are checked now, so that a run is not measured in vain.
bool bench_tracker_start(const bench_options *options, const char *commit,
                         const tl_device_info *device, bench_report *report, bench_error *error);

void bench_tracker_add(struct bench_tracker *tracker, const bench_result *result);

// Ends the report's tracker, if it has one. False, with a warning, after a regression or when a
// file could not be written.
bool bench_tracker_finish(bench_report *report);

// For --no-run: draws the program's last run in the history.
bool bench_tracker_plot_stored(const bench_options *options, bench_error *error);

// Where the device's pools get their memory, as a mode names it.
static inline const char *bench_memory_name(const tl_device_info *device) {
  return device->flags & TL_DEVICE_ELASTIC    ? "elastic"
         : device->flags & TL_DEVICE_NO_POOLS ? "no pools"
                                              : "pools";
}

#endif  // BENCH_COMMON_TRACKER_H_
