// The table of calls, their counters, and the faults that are injected into them.
#include <string.h>

#include "driver/context.h"
#include "driver/emulator/asked.h"
#include "driver/emulator/memory.h"

#define ANY_CALL EMU_CALL_COUNT

// What cuInit gives when the machine cannot start.
#define BAD_SETTINGS CUDA_ERROR_SYSTEM_NOT_READY

#define NAME(field, symbol, version) #symbol,
static const char *const names[] = {EMU_EACH_CALL(NAME)};

typedef struct fault {
  uint64_t countdown;  // 0 when it is not armed.
  emu_call call;
  CUresult result;
  emu_device *device_to_lose;  // To be lost before the call, in place of failing it.
  const char *fired_in;
} fault;

static uint64_t counts[EMU_CALL_COUNT + 1];  // The last is the total.
static fault armed;

_Thread_local const char *tl_emu_call_name;

// Like the loader, this leaves NULL every call that is newer than the driver.
static tl_driver table_for(int driver_version, bool prefetch_v1, bool prefetch_v2) {
#define FILL(field, symbol, version) .field = (version) <= driver_version ? tl_emu_##field : NULL,
  static const tl_checker checker = {.name_stream = tl_emu_name_stream,
                                     .set_origin = tl_emu_set_origin,
                                     .observe = tl_emu_observe,
                                     .take_snapshot = tl_emu_take_snapshot,
                                     .follow_snapshot = tl_emu_follow_snapshot,
                                     .free_snapshot = tl_emu_free_snapshot,
                                     .new_signal_log = tl_emu_new_signal_log,
                                     .note_signal = tl_emu_note_signal,
                                     .follow_signal = tl_emu_follow_signal,
                                     .free_signal_log = tl_emu_free_signal_log,
                                     .note_alloc = tl_emu_note_alloc,
                                     .follow_alloc = tl_emu_follow_alloc,
                                     .note_transfer = tl_emu_note_transfer,
                                     .follow_actual = tl_emu_follow_actual,
                                     .allow_pageable = tl_emu_allow_pageable};
  tl_driver table = {.attach_twin = tl_emu_attach_twin,
                     .checker = &checker,
                     .note_host_access = tl_emu_note_host_access,
                     EMU_EACH_CALL(FILL)};
  table.mem_prefetch_v1 = prefetch_v1 ? tl_emu_mem_prefetch_v1 : NULL;
  table.mem_prefetch_v2 = prefetch_v2 ? tl_emu_mem_prefetch_v2 : NULL;
  return table;
}

const tl_driver *tl_emulator_driver(void) {
  // Each table is written once, before it is handed out. Its user may outlive a reset.
  static tl_driver tables[EMU_PROFILE_COUNT][2][2];
  static tl_driver unstarted;
  EMU_LOCKED();
  const bool started = tl_emu_start();
  const bool v1 = started && tl_emu_has_prefetch(1);
  const bool v2 = started && tl_emu_has_prefetch(2);
  tl_driver *table =
      started ? &tables[tl_emu.settings.profile - tl_emu_profiles][v1][v2] : &unstarted;
  if (!table->init) {
    *table = table_for(started ? tl_emu.settings.profile->driver_version : CUDA_VERSION, v1, v2);
  }
  return table;
}

void tl_emu_calls_reset(void) {
  memset(counts, 0, sizeof counts);
  armed = (fault){0};
}

static CUresult default_result(emu_call call) {
  switch (call) {
    case EMU_CALL_primary_ctx_retain:
    case EMU_CALL_stream_create:
    case EMU_CALL_event_create:
    case EMU_CALL_mem_alloc:
    case EMU_CALL_mem_alloc_managed:
    case EMU_CALL_mem_host_alloc:
    case EMU_CALL_mem_host_register:
    case EMU_CALL_module_load_data:
    case EMU_CALL_graph_create:
    case EMU_CALL_graph_instantiate:
    case EMU_CALL_mem_address_reserve:
    case EMU_CALL_mem_create:
    case EMU_CALL_mem_map:
    case EMU_CALL_mem_set_access:
    case EMU_CALL_pool_create:
    case EMU_CALL_mem_alloc_from_pool:
      return CUDA_ERROR_OUT_OF_MEMORY;
    default:
      return CUDA_ERROR_OPERATING_SYSTEM;
  }
}

// The device that a fatal result loses: the current one, or else the first that is open.
static emu_device *device_at_risk(void) {
  emu_device *device = tl_emu_current_device();
  for (uint32_t i = 0; !device && i < tl_emu.device_count; i++) {
    device = tl_emu.devices[i].ledger.context_references ? &tl_emu.devices[i] : NULL;
  }
  return device;
}

static CUresult fire(emu_call call) {
  if (armed.device_to_lose && !armed.device_to_lose->ledger.context_references) {
    armed.countdown = 1;  // There is nothing to lose yet.
    return CUDA_SUCCESS;
  }
  armed.fired_in = names[call];
  if (armed.device_to_lose) {
    tl_emu_lose(armed.device_to_lose, CUDA_ERROR_ILLEGAL_ADDRESS);
    return CUDA_SUCCESS;
  }
  const CUresult result = armed.result ? armed.result : default_result(call);
  emu_device *device = tl_result_is_fatal(result) ? device_at_risk() : NULL;
  if (device) {
    tl_emu_lose(device, result);
  }
  return result;
}

CUresult tl_emu_begin_call(emu_call call) {
  if (!tl_emu_start()) {
    return BAD_SETTINGS;
  }
  tl_emu_call_name = names[call];
  counts[call]++;
  counts[ANY_CALL]++;
  if (armed.countdown && (armed.call == call || armed.call == ANY_CALL) && --armed.countdown == 0) {
    return fire(call);
  }
  if (!tl_emu.initialised && call != EMU_CALL_init && call != EMU_CALL_driver_get_version) {
    return EMU_REFUSE(CUDA_ERROR_NOT_INITIALIZED, TL_FINDING_MISUSE, "cuInit has not succeeded");
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_get_error_name(CUresult result, const char **out_name) {
#define ERROR(name) \
  { CUDA_ERROR_##name, "CUDA_ERROR_" #name }
  static const struct {
    CUresult result;
    const char *name;
  } known[] = {
      {CUDA_SUCCESS, "CUDA_SUCCESS"},
      ERROR(INVALID_VALUE),
      ERROR(OUT_OF_MEMORY),
      ERROR(NOT_INITIALIZED),
      ERROR(DEINITIALIZED),
      ERROR(STUB_LIBRARY),
      ERROR(NO_DEVICE),
      ERROR(INVALID_DEVICE),
      ERROR(INVALID_IMAGE),
      ERROR(INVALID_CONTEXT),
      ERROR(NO_BINARY_FOR_GPU),
      ERROR(INVALID_PTX),
      ERROR(STREAM_CAPTURE_UNSUPPORTED),
      ERROR(CAPTURED_EVENT),
      ERROR(ECC_UNCORRECTABLE),
      ERROR(OPERATING_SYSTEM),
      ERROR(INVALID_HANDLE),
      ERROR(NOT_FOUND),
      ERROR(NOT_READY),
      ERROR(ILLEGAL_ADDRESS),
      ERROR(LAUNCH_OUT_OF_RESOURCES),
      ERROR(LAUNCH_TIMEOUT),
      ERROR(ASSERT),
      ERROR(HOST_MEMORY_ALREADY_REGISTERED),
      ERROR(HOST_MEMORY_NOT_REGISTERED),
      ERROR(HARDWARE_STACK_ERROR),
      ERROR(ILLEGAL_INSTRUCTION),
      ERROR(MISALIGNED_ADDRESS),
      ERROR(INVALID_ADDRESS_SPACE),
      ERROR(INVALID_PC),
      ERROR(LAUNCH_FAILED),
      ERROR(NOT_PERMITTED),
      ERROR(NOT_SUPPORTED),
      ERROR(SYSTEM_NOT_READY),
      ERROR(SYSTEM_DRIVER_MISMATCH),
      ERROR(COMPAT_NOT_SUPPORTED_ON_DEVICE),
      ERROR(UNKNOWN),
  };
  if (!out_name) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  EMU_LOCKED();
  // A name is the only text that the table can carry to the caller's message.
  static _Thread_local char explanation[EMU_ERROR_SIZE];
  if (result == BAD_SETTINGS && !tl_emu.started && tl_emu.start_error[0]) {
    *out_name = memcpy(explanation, tl_emu.start_error, sizeof explanation);
    return CUDA_SUCCESS;
  }
  for (size_t i = 0; i < TL_COUNT_OF(known); i++) {
    if (known[i].result == result) {
      *out_name = known[i].name;
      return CUDA_SUCCESS;
    }
  }
  *out_name = NULL;
  return CUDA_ERROR_INVALID_VALUE;
}

static bool find_call(const char *name, emu_call *out_call) {
  emu_call call = 0;
  while (call < EMU_CALL_COUNT && (!name || strcmp(name, names[call]) != 0)) {
    call++;
  }
  *out_call = call;
  return !name || call < EMU_CALL_COUNT;
}

static tl_status arm(const char *name, fault next) {
  if (!find_call(name, &next.call) || next.call == EMU_CALL_get_error_name) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "\"%s\" is not a driver call that the emulator can fail",
                   name);
  }
  if (next.countdown == 0) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "nth is 0, but the next call is 1");
  }
  armed = next;
  return TL_OK;
}

tl_status tl_emulator_fail_call(const char *call, uint64_t nth, int result) {
  if (result < 0 || result > CUDA_ERROR_UNKNOWN) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%d is not a CUresult", result);
  }
  EMU_CONTROL();
  return arm(call, (fault){.countdown = nth, .result = (CUresult)result});
}

tl_status tl_emulator_lose_device_at_call(uint32_t ordinal, const char *call, uint64_t nth) {
  EMU_CONTROL();
  emu_device *device = NULL;
  TL_TRY(tl_emu_device_by_ordinal(ordinal, &device));
  return arm(call, (fault){.countdown = nth, .device_to_lose = device});
}

const char *tl_emulator_fault_fired(void) {
  EMU_LOCKED();
  return armed.fired_in;
}

void tl_emulator_disarm(void) {
  EMU_LOCKED();
  armed.countdown = 0;
}

uint64_t tl_emulator_call_count(const char *call) {
  EMU_LOCKED();
  emu_call found = ANY_CALL;
  return find_call(call, &found) ? counts[found] : UINT64_MAX;
}
