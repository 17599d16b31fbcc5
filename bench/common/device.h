// The device under test, with the queue and the timeline that most measurements need.
#ifndef BENCH_COMMON_DEVICE_H_
#define BENCH_COMMON_DEVICE_H_

#include "bench/common/options.h"
#include "bench/common/report.h"
#include "bench/common/tracker.h"
#include "tideline/tideline.h"

// Ends the program with the library's message unless the call gives TL_OK.
#define BENCH_TRY(call) bench_require((call), #call)
void bench_require(tl_status status, const char *call);

typedef struct bench_device {
  tl_device *handle;
  tl_device_info info;
  tl_queue *queue;
  tl_point last;  // The signal of the latest submission.
} bench_device;

// Opens what the options or TIDELINE_DRIVER ask for, or else a GPU, or else the emulator. Says
// which it was, and names it in the report for as long as it stays open. Also starts the report's
// tracker, which bench_tracker_finish() ends. With --no-run it only plots, and ends the program.
void bench_device_choose(const bench_options *options, bench_report *report,
                         bench_device *out_device);

void bench_device_open(tl_driver_kind driver, uint64_t flags, bench_device *out_device);
void bench_device_close(bench_device *device);

static inline bool bench_device_is_emulated(const bench_device *device) {
  return device->info.driver == TL_DRIVER_EMULATOR;
}

// Submits the list with a signal, and waits for the latest such signal.
void bench_device_submit(bench_device *device, tl_list *list);
void bench_device_wait(bench_device *device);

// For set-up: a new list, and one call that submits it, waits for it and releases it.
tl_list *bench_device_begin(bench_device *device);
void bench_device_finish(bench_device *device, tl_list *list);

tl_buffer *bench_device_alloc(bench_device *device, uint64_t size);

// Waits for the queue, and gives the idle memory of the device's pool back to the driver.
void bench_device_trim(bench_device *device);

tl_queue_counters bench_device_counters(const bench_device *device);

// Prints and clears the emulator's findings, and is false if there were any. On a GPU it is true.
bool bench_check_findings(tl_driver_kind driver);

#endif  // BENCH_COMMON_DEVICE_H_
