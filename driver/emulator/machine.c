#include "driver/emulator/machine.h"

#include <time.h>

#include "base/lock_check.h"
#include "driver/emulator/asked.h"
#include "driver/emulator/memory.h"

#define NS_PER_SECOND 1000000000u

emu_machine tl_emu;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // Guards all of the emulator's state.
static pthread_once_t once = PTHREAD_ONCE_INIT;

void tl_emu_condition_init(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}

static void init_once(void) {
  tl_locks_are_counted = true;
  // The child of a fork has only the thread that forked, so no other may hold the lock then.
  pthread_atfork(tl_emu_lock, tl_emu_unlock, tl_emu_unlock);
  tl_emu_condition_init(&tl_emu.blocking);
  tl_emu_condition_init(&tl_emu.progress);
}

void tl_emu_lock(void) {
  pthread_once(&once, init_once);
  pthread_mutex_lock(&lock);
}

void tl_emu_unlock(void) { pthread_mutex_unlock(&lock); }

void tl_emu_unlock_at_exit(const int *guard) {
  (void)guard;
  tl_emu_unlock();
}

uint64_t tl_emu_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

void tl_emu_sleep(pthread_cond_t *condition, uint64_t deadline) {
  if (deadline == TL_FOREVER) {
    pthread_cond_wait(condition, &lock);
    return;
  }
  const struct timespec until = {(time_t)(deadline / NS_PER_SECOND),
                                 (long)(deadline % NS_PER_SECOND)};
  pthread_cond_timedwait(condition, &lock, &until);
}

void tl_emu_check_may_block(void) {
  if (tl_holds_shared_lock()) {
    tl_emu_report(TL_FINDING_MISUSE,
                  "%s can block, but its thread holds a lock that other queues need",
                  tl_emu_call_name);
  }
}

void tl_emu_block(void) {
  tl_emu.blocked++;
  pthread_cond_broadcast(&tl_emu.blocking);
  tl_emu_sleep(&tl_emu.progress, TL_FOREVER);
  tl_emu.blocked--;
}

static void restart(const emu_settings *settings) {
  tl_emu_memory_reset();
  tl_emu_history_reset();
  tl_emu_buffers_forget(&(emu_range){0, UINT64_MAX, UINT64_MAX, UINT64_MAX});
  tl_emu_asked_reset();
  tl_emu_streams_reset();
  tl_emu_kernel_names_reset();
  tl_emu_findings_reset();
  tl_emu_calls_reset();
  tl_emu_timestamp_release(&tl_emu.host);
  tl_emu.host.at.tick = 0;
  tl_emu.serial = 0;
  tl_emu.settings = *settings;
  tl_emu.started = true;
  tl_emu.initialised = false;
  tl_emu.device_count = 0;
  for (uint32_t i = 0; i < EMU_MAX_DEVICES && settings->profile->models[i]; i++) {
    const emu_model *model = settings->profile->models[i];
    emu_device *device = &tl_emu.devices[tl_emu.device_count++];
    *device = (emu_device){.ordinal = i, .model = model};
    device->memory_bytes = settings->memory_bytes ? settings->memory_bytes : model->memory_bytes;
    tl_emu_extents_init(&device->unused);
    tl_dlist_init(&device->pools);
  }
}

bool tl_emu_start(void) {
  static const tl_emulator_options defaults;
  emu_settings settings;
  if (!tl_emu.started && tl_emu_settings_resolve(&defaults, &settings, tl_emu.start_error)) {
    restart(&settings);
  }
  return tl_emu.started;
}

tl_status tl_emu_check_struct_size(const char *type, size_t size, size_t needed) {
  return size >= needed
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "%s: struct_size is %zu, but must be at least %zu",
                       type, size, needed);
}

tl_status tl_emu_device_by_ordinal(uint32_t ordinal, emu_device **out_device) {
  if (ordinal >= tl_emu.device_count) {
    return TL_FAIL(TL_UNAVAILABLE, "no emulated GPU with ordinal %u: the machine has %u", ordinal,
                   tl_emu.device_count);
  }
  *out_device = &tl_emu.devices[ordinal];
  return TL_OK;
}

tl_status tl_emulator_reset(const tl_emulator_options *options) {
  static const tl_emulator_options defaults;
  options = options ? options : &defaults;
  if (options->struct_size != 0) {
    TL_TRY(tl_emu_check_struct_size("tl_emulator_options", options->struct_size, sizeof *options));
  }
  emu_settings settings;
  char error[EMU_ERROR_SIZE];
  if (!tl_emu_settings_resolve(options, &settings, error)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s", error);
  }
  EMU_LOCKED();
  for (uint32_t i = 0; i < tl_emu.device_count; i++) {
    if (tl_emu.devices[i].ledger.context_references || tl_emu.devices[i].closing) {
      return TL_FAIL(
          TL_INVALID_STATE,
          "the emulator cannot be reset: device %u, or an object made from it, is in use", i);
    }
  }
  if (tl_emu.blocked) {
    return TL_FAIL(TL_INVALID_STATE, "the emulator cannot be reset: a thread is in a driver call");
  }
  restart(&settings);
  return TL_OK;
}

tl_status tl_emulator_await_blocked(uint32_t count, uint64_t timeout_ns) {
  EMU_CONTROL();
  const uint64_t now = tl_emu_now();
  const uint64_t deadline = now + tl_min(timeout_ns, TL_FOREVER - now);
  while (tl_emu.blocked < count) {
    if (tl_emu_now() >= deadline) {
      return TL_FAIL(TL_TIMEOUT, "%u threads are blocked in driver calls, not %u", tl_emu.blocked,
                     count);
    }
    tl_emu_sleep(&tl_emu.blocking, deadline);
  }
  return TL_OK;
}

tl_status tl_emulator_get_ledger(uint32_t ordinal, tl_emulator_ledger *out_ledger) {
  TL_REQUIRE(out_ledger);
  const size_t size = out_ledger->struct_size;
  TL_TRY(tl_emu_check_struct_size("tl_emulator_ledger", size, sizeof *out_ledger));
  EMU_CONTROL();
  emu_device *device = NULL;
  TL_TRY(tl_emu_device_by_ordinal(ordinal, &device));
  tl_emu_pools_reclaim(device, false);
  *out_ledger = device->ledger;
  out_ledger->struct_size = size;
  return TL_OK;
}
