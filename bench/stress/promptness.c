#include "bench/stress/promptness.h"

#include "tideline/emulator.h"

// Enough to go round a ring of events several times.
enum { LATER_SIGNALS = 500 };

// An in-order queue, and the latest signal submitted to it.
typedef struct line {
  tl_queue *queue;
  tl_point last;
} line;

static tl_point signal_after(const stress_rig *rig, line *on, const tl_point *wait) {
  ++on->last.value;
  const tl_submission submission = {.struct_size = sizeof(submission),
                                    .waits = wait,
                                    .wait_count = wait ? 1 : 0,
                                    .signals = &on->last,
                                    .signal_count = 1};
  STRESS_TRY(rig, tl_queue_submit(on->queue, &submission));
  return on->last;
}

// Waits for the stream, since a trim may have left it following another.
static line open_line(const stress_rig *rig, const stress_queue *queue) {
  line opened = {.queue = queue->handle};
  STRESS_TRY(rig, tl_semaphore_create(rig->device.handle, NULL, &opened.last.semaphore));
  const tl_point idle = signal_after(rig, &opened, NULL);
  STRESS_TRY(rig, tl_semaphore_wait(idle.semaphore, idle.value, TL_FOREVER));
  return opened;
}

void stress_check_promptness(stress_rig *rig, uint64_t timeout_ns) {
  if (!bench_device_is_emulated(&rig->device) || rig->device.info.flags & TL_DEVICE_LEGACY_SYNC) {
    return;
  }
  line running = open_line(rig, &rig->queues[0]);
  line held = open_line(rig, &rig->queues[2]);
  STRESS_TRY(rig, tl_emulator_hold_stream(tl_queue_native_stream(held.queue)));
  const tl_point blocked = signal_after(rig, &held, NULL);
  const tl_point early = signal_after(rig, &running, NULL);
  for (int i = 0; i < LATER_SIGNALS; ++i) signal_after(rig, &running, &blocked);
  const tl_status status = tl_semaphore_wait(early.semaphore, early.value, timeout_ns);
  if (status == TL_TIMEOUT) stress_fail(rig, "a signal waits for later work on its queue");
  stress_require(rig, status, "tl_semaphore_wait");
  STRESS_TRY(rig, tl_emulator_release_stream(tl_queue_native_stream(held.queue)));
  tl_semaphore_release(running.last.semaphore);
  tl_semaphore_release(held.last.semaphore);
}
