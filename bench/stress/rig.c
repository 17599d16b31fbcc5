#include "bench/stress/rig.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/random.h"
#include "bench/stress/own_code.h"
#include "tideline/emulator.h"

bench_cell stress_repeat_command(const stress_rig *rig) {
  const uint64_t flags = rig->device.info.flags;
  bench_cell command;
  snprintf(command.text, sizeof(command.text),
           "bazel run //bench:stress -- --seed %" PRIu64 " --threads %" PRIu64 " --rounds %" PRIu64
           " --driver %s%s%s%s%s",
           rig->seed, rig->threads, rig->furthest_round,
           bench_device_is_emulated(&rig->device) ? "emulator" : "cuda",
           flags & TL_DEVICE_LEGACY_SYNC ? " --legacy-sync" : "",
           flags & TL_DEVICE_NO_POOLS ? " --no-pools" : "",
           flags & TL_DEVICE_ELASTIC ? " --elastic" : "", rig->soak ? " --soak" : "");
  return command;
}

void stress_fail(const stress_rig *rig, const char *format, ...) {
  // Guards the output, and is never unlocked: only the first fault is told.
  static pthread_mutex_t failing = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&failing);
  bench_error fault;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault.message, sizeof(fault.message), format, arguments);
  va_end(arguments);
  bench_warn("FAILED: %s", fault.message);
  (void)bench_check_findings(rig->device.info.driver);
  bench_exit(BENCH_EXIT_FAILED, "to repeat: %s", stress_repeat_command(rig).text);
}

void stress_require(const stress_rig *rig, tl_status status, const char *call) {
  if (status == TL_OK) return;
  stress_fail(rig, "%.*s gave %s: %s", (int)strcspn(call, "("), call, tl_status_name(status),
              tl_last_error());
}

void stress_check_findings(const stress_rig *rig) {
  if (bench_device_is_emulated(&rig->device) && tl_emulator_finding_count() > 0) {
    stress_fail(rig, "the emulator found a fault");
  }
}

void stress_queue_open(stress_rig *rig, const char *label, bool in_order, int32_t priority,
                       stress_queue *out_queue) {
  *out_queue = (stress_queue){.in_order = in_order};
  snprintf(out_queue->label, sizeof(out_queue->label), "%s", label);
  const tl_queue_options options = {
      .struct_size = sizeof(options),
      .label = label,
      .flags = (in_order ? 0 : TL_QUEUE_OUT_OF_ORDER) | (priority >= 2 ? TL_QUEUE_ISOLATED : 0),
      .priority = priority};
  STRESS_TRY(rig, tl_queue_create(rig->device.handle, &options, &out_queue->handle));
}

void stress_queue_close(stress_rig *rig, stress_queue *queue) {
  tl_queue_counters counters = {.struct_size = sizeof(counters)};
  STRESS_TRY(rig, tl_queue_finish(queue->handle, TL_FOREVER));
  STRESS_TRY(rig, tl_queue_get_counters(queue->handle, &counters));
  stress_count(&rig->counts.submissions, counters.submissions);
  stress_count(&rig->counts.parked, counters.parked);
  stress_count(&rig->counts.stream_waits, counters.stream_waits);
  stress_count(&rig->counts.graphs, counters.graphs);
  stress_count(&rig->counts.prefetches, counters.prefetches);
  stress_count(&rig->counts.prefetches_skipped, counters.prefetches_skipped);
  tl_queue_release(queue->handle);
}

uint32_t stress_integer_bits(tl_type type, uint32_t value) {
  static const uint32_t kBits[STRESS_TYPES][STRESS_INTEGER_LIMIT] = {
      [TL_F32] = {0, 0x3f800000, 0x40000000, 0x40400000},
      [TL_F16] = {0, 0x3c00, 0x4000, 0x4200},
      [TL_BF16] = {0, 0x3f80, 0x4000, 0x4040},
  };
  return kBits[type][value];
}

static void make_constants(stress_rig *rig) {
  uint64_t random = rig->seed;
  uint64_t *noise = bench_alloc(STRESS_NOISE_BYTES, 1);
  for (size_t i = 0; i < STRESS_NOISE_BYTES / sizeof(*noise); ++i) noise[i] = bench_random(&random);
  rig->noise = (uint8_t *)noise;
  for (tl_type type = TL_F32; type <= TL_BF16; ++type) {
    const size_t size = stress_type_size(type);
    rig->integers[type] = bench_alloc(STRESS_INTEGERS, size);
    for (size_t i = 0; i < STRESS_INTEGERS; ++i) {
      const uint32_t bits = stress_integer_bits(type, bench_random(&random) % STRESS_INTEGER_LIMIT);
      memcpy(rig->integers[type] + i * size, &bits, size);
    }
  }
}

void stress_rig_open(const bench_options *options, uint64_t seed, uint64_t threads,
                     bench_report *report, stress_rig *out_rig) {
  *out_rig = (stress_rig){.seed = seed, .threads = threads};
  // Any seed but zero makes the emulator's schedule hostile.
  const tl_emulator_options machine = {.struct_size = sizeof(machine), .seed = seed + 1};
  BENCH_TRY(tl_emulator_reset(&machine));
  bench_device_choose(options, report, &out_rig->device);
  make_constants(out_rig);
  stress_sources_open(out_rig);
  stress_own_code_open(out_rig);
  for (int i = 0; i < STRESS_SHARED_QUEUES; ++i) {
    char label[TL_LABEL_SIZE];
    snprintf(label, sizeof(label), "shared %d", i);
    stress_queue_open(out_rig, label, i % 2 == 0, i, &out_rig->queues[i]);
    out_rig->queues[i].shared = true;
  }
}

void stress_rig_close(stress_rig *rig) {
  tl_buffer_release(rig->abandoned);
  for (size_t i = 0; i < STRESS_SHARED_QUEUES; ++i) stress_queue_close(rig, &rig->queues[i]);
  stress_own_code_close(rig);
  stress_sources_close(rig);
  bench_device_close(&rig->device);
  stress_check_natives(rig);
  if (rig->counts.import_callbacks != rig->counts.imports) {
    stress_fail(rig, "%" PRIu64 " imports had %" PRIu64 " release callbacks", rig->counts.imports,
                rig->counts.import_callbacks);
  }
  if (bench_device_is_emulated(&rig->device)) {
    // The emulator looks for leaks when the last reference goes, so it has to go.
    tl_emulator_ledger ledger = {.struct_size = sizeof(ledger)};
    STRESS_TRY(rig, tl_emulator_get_ledger(rig->device.info.ordinal, &ledger));
    if (ledger.context_references > 0) stress_fail(rig, "leak: the closed device is still alive");
  }
  stress_check_findings(rig);
  free(rig->noise);
  for (size_t i = 0; i < STRESS_TYPES; ++i) free(rig->integers[i]);
}
