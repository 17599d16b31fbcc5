#include "bench/common/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tideline/emulator.h"

extern const char bench_commit[];  // From //bench:commit.

void bench_require(tl_status status, const char *call) {
  if (status == TL_OK) return;
  bench_exit(BENCH_EXIT_FAILED, "%.*s gave %s: %s", (int)strcspn(call, "("), call,
             tl_status_name(status), tl_last_error());
}

void bench_device_open(tl_driver_kind driver, uint64_t flags, bench_device *out_device) {
  *out_device = (bench_device){.info.struct_size = sizeof(tl_device_info)};
  const tl_device_options options = {
      .struct_size = sizeof(options), .driver = driver, .flags = flags};
  const tl_status status = tl_device_open(&options, &out_device->handle);
  if (status != TL_OK) {
    bench_exit(status == TL_INVALID_ARGUMENT ? BENCH_EXIT_USAGE : BENCH_EXIT_FAILED,
               "cannot open the device: %s", tl_last_error());
  }
  BENCH_TRY(tl_device_get_info(out_device->handle, &out_device->info));
  BENCH_TRY(tl_queue_create(out_device->handle, NULL, &out_device->queue));
  BENCH_TRY(tl_semaphore_create(out_device->handle, NULL, &out_device->last.semaphore));
}

static tl_driver_kind choose_driver(const bench_options *options, const bench_report *report) {
  const char *variable = getenv("TIDELINE_DRIVER");
  if (options->driver != TL_DRIVER_DEFAULT || (variable && *variable)) return options->driver;
  uint32_t count = 0;
  if (tl_device_count(TL_DRIVER_CUDA, &count) != TL_UNAVAILABLE) return TL_DRIVER_CUDA;
  bench_report_note(report, "No usable GPU was found; --driver cuda gives the reason.");
  return TL_DRIVER_EMULATOR;
}

void bench_device_choose(const bench_options *options, bench_report *report,
                         bench_device *out_device) {
  bench_error error;
  if (options->no_run) {
    if (!bench_tracker_plot_stored(options, &error))
      bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
    bench_exit(0, "drew %s", options->plot);
  }
  const uint64_t flags = (options->legacy_sync ? TL_DEVICE_LEGACY_SYNC : 0) |
                         (options->no_pools ? TL_DEVICE_NO_POOLS : 0) |
                         (options->elastic ? TL_DEVICE_ELASTIC : 0);
  bench_device_open(choose_driver(options, report), flags, out_device);
  const tl_device_info *info = &out_device->info;
  report->device = info->name;
  report->driver = bench_device_is_emulated(out_device) ? "emulator" : "cuda";
  bench_report_note(
      report, "Device: %s, sm_%u, driver %u.%u; %s, %s.", info->name, info->compute_capability,
      info->driver_version / 1000, info->driver_version % 1000 / 10,
      info->flags & TL_DEVICE_LEGACY_SYNC ? "legacy sync" : "async", bench_memory_name(info));
  if (bench_device_is_emulated(out_device)) {
    bench_report_note(report, "This is the emulator: its times are the CPU's, not a GPU's.");
  }
  if (!bench_tracker_start(options, bench_commit, info, report, &error)) {
    bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  }
}

void bench_device_close(bench_device *device) {
  tl_semaphore_release(device->last.semaphore);
  tl_queue_release(device->queue);
  tl_device_close(device->handle);
}

void bench_device_submit(bench_device *device, tl_list *list) {
  ++device->last.value;
  const tl_submission submission = {
      .struct_size = sizeof(submission), .list = list, .signals = &device->last, .signal_count = 1};
  BENCH_TRY(tl_queue_submit(device->queue, &submission));
}

void bench_device_wait(bench_device *device) {
  BENCH_TRY(tl_semaphore_wait(device->last.semaphore, device->last.value, TL_FOREVER));
}

tl_list *bench_device_begin(bench_device *device) {
  tl_list *list = NULL;
  BENCH_TRY(tl_list_create(device->handle, &list));
  return list;
}

void bench_device_finish(bench_device *device, tl_list *list) {
  bench_device_submit(device, list);
  bench_device_wait(device);
  tl_list_release(list);
}

tl_buffer *bench_device_alloc(bench_device *device, uint64_t size) {
  tl_buffer *buffer = NULL;
  BENCH_TRY(tl_queue_alloc(device->queue, NULL, size, &buffer));
  return buffer;
}

void bench_device_trim(bench_device *device) {
  BENCH_TRY(tl_queue_finish(device->queue, TL_FOREVER));
  BENCH_TRY(tl_pool_trim(tl_device_pool(device->handle), 0, NULL));
}

tl_queue_counters bench_device_counters(const bench_device *device) {
  tl_queue_counters counters = {.struct_size = sizeof(counters)};
  BENCH_TRY(tl_queue_get_counters(device->queue, &counters));
  return counters;
}

bool bench_check_findings(tl_driver_kind driver) {
  const uint64_t count = driver == TL_DRIVER_EMULATOR ? tl_emulator_finding_count() : 0;
  if (count == 0) return true;
  bench_warn("findings of the emulator: %" PRIu64, count);
  tl_emulator_finding finding = {.struct_size = sizeof(finding)};
  for (uint64_t i = 0; i < count && tl_emulator_get_finding(i, &finding) == TL_OK; ++i) {
    bench_warn("%s: %s", tl_emulator_finding_name(finding.kind), finding.message);
  }
  tl_emulator_clear_findings();
  return false;
}
