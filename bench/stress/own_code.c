#include "bench/stress/own_code.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/peer_cuda.h"
#include "bench/stress/mix.h"

extern const unsigned char stress_mix_image[];
extern const unsigned long stress_mix_image_size;

struct stress_own_code {
  tl_executable *executable;
  tl_kernel *kernel;
  bench_cuda cuda;  // This and the next two are for a GPU.
  CUmodule module;
  CUfunction function;
};

// One recorded native command. Its release frees it, so a sanitizer sees a call after that.
typedef struct native_data {
  stress_rig *rig;
  uint32_t size, salt;
} native_data;

static void mix(uint8_t *target, const uint8_t *source, uint64_t size, uint32_t salt) {
  for (uint64_t i = 0; i < size; ++i) target[i] = STRESS_MIX(target[i], source[i], salt);
}

static void mix_twin(const tl_twin_call *call) {
  uint64_t addresses[2];
  uint32_t size = 0, salt = 0;
  for (int i = 0; i < 2; ++i) memcpy(&addresses[i], call->arguments[i], sizeof(addresses[i]));
  memcpy(&size, call->arguments[2], sizeof(size));
  memcpy(&salt, call->arguments[3], sizeof(salt));
  const uint64_t threads = (uint64_t)call->grid[0] * call->block[0];
  if (size > threads) size = (uint32_t)threads;
  uint8_t *target = tl_twin_touch(call, addresses[0], size, TL_WRITE);
  const uint8_t *source = tl_twin_touch(call, addresses[1], size, TL_READ);
  if (target && source) mix(target, source, size, salt);
}

static uint32_t blocks_for(uint32_t size) {
  return (size + STRESS_MIX_THREADS - 1) / STRESS_MIX_THREADS;
}

static tl_range range_of(stress_place place, uint64_t size, tl_access_kind access) {
  return (tl_range){place.buffer->handle, place.offset, size, access};
}

// ---- Dispatches ----

static tl_status record_dispatch(tl_list *list, const stress_command *command) {
  const uint32_t size = (uint32_t)command->size;
  const tl_argument arguments[] = {{.range = range_of(command->target, size, TL_WRITE)},
                                   {.range = range_of(command->sources[0], size, TL_READ)},
                                   tl_argument_value(&size, sizeof(size)),
                                   tl_argument_value(&command->own.salt, sizeof(uint32_t))};
  const tl_dispatch dispatch = {.struct_size = sizeof(dispatch),
                                .kernel = command->own.rig->own_code->kernel,
                                .grid = {blocks_for(size)},
                                .block = {STRESS_MIX_THREADS},
                                .arguments = arguments,
                                .argument_count = BENCH_COUNT(arguments)};
  return tl_list_dispatch(list, &dispatch);
}

static void apply_mix(const stress_command *command) {
  mix(stress_model_at(command->target), stress_model_at(command->sources[0]), command->size,
      command->own.salt);
}

static void apply_dispatch(const stress_command *command) {
  stress_count(&command->own.rig->counts.dispatches, 1);
  apply_mix(command);
}

const stress_command_kind stress_dispatch = {record_dispatch, apply_dispatch};

// ---- Native functions ----

static tl_status call_native(const tl_native_call *call) {
  native_data *data = call->user_data;
  const stress_own_code *own = data->rig->own_code;
  stress_count(&data->rig->counts.native_calls, 1);
  if (!call->stream || call->address_count != 2 || !call->addresses[0] != !data->size ||
      !call->addresses[1] != !data->size) {
    return tl_native_fail("it got no stream, or addresses that do not fit its ranges");
  }
  if (!own->function || !data->size) return TL_OK;
  uint64_t target = call->addresses[0], source = call->addresses[1];
  void *arguments[] = {&target, &source, &data->size, &data->salt};
  bench_error error;
  return BENCH_CUDA(&own->cuda, &error, cuLaunchKernel, own->function, blocks_for(data->size), 1, 1,
                    STRESS_MIX_THREADS, 1, 1, 0, call->stream, arguments, NULL)
             ? TL_OK
             : tl_native_fail(error.message);
}

static void release_native(void *user_data) {
  stress_count(&((native_data *)user_data)->rig->counts.native_releases, 1);
  free(user_data);
}

// A program cannot put work on an emulated stream, so there a dispatch follows, and moves the
// bytes.
static tl_status record_native(tl_list *list, const stress_command *command) {
  stress_rig *rig = command->own.rig;
  native_data *data = bench_alloc(1, sizeof(*data));
  *data = (native_data){rig, (uint32_t)command->size, command->own.salt};
  const tl_range ranges[] = {range_of(command->target, command->size, TL_WRITE),
                             range_of(command->sources[0], command->size, TL_READ)};
  const tl_native native = {sizeof(native), "mix",  call_native,        data,
                            release_native, ranges, BENCH_COUNT(ranges)};
  stress_count(&rig->counts.natives_recorded, 1);
  const tl_status status = tl_list_native(list, &native);
  return status == TL_OK && !rig->own_code->function ? record_dispatch(list, command) : status;
}

static void apply_native(const stress_command *command) {
  stress_count(&command->own.rig->counts.natives_submitted, 1);
  apply_mix(command);
}

const stress_command_kind stress_native = {record_native, apply_native};

// ---- Set-up ----

void stress_own_code_open(stress_rig *rig) {
  stress_own_code *own = rig->own_code = bench_alloc(1, sizeof(*own));
  const tl_kernel_options options = {sizeof(options), .twin = mix_twin};
  STRESS_TRY(rig, tl_executable_load(rig->device.handle, stress_mix_image, stress_mix_image_size,
                                     &own->executable));
  STRESS_TRY(rig, tl_executable_get_kernel(own->executable, "stress_mix", &options, &own->kernel));
  bench_error error;
  if (!bench_device_is_emulated(&rig->device) &&
      !(bench_cuda_open(rig->device.info.ordinal, &own->cuda, &error) &&
        BENCH_CUDA(&own->cuda, &error, cuModuleLoadData, &own->module, stress_mix_image) &&
        BENCH_CUDA(&own->cuda, &error, cuModuleGetFunction, &own->function, own->module,
                   "stress_mix"))) {
    stress_fail(rig, "%s", error.message);
  }
}

void stress_own_code_close(stress_rig *rig) {
  stress_own_code *own = rig->own_code;
  tl_executable_release(own->executable);
  if (own->module) {
    own->cuda.cuModuleUnload(own->module);
    bench_cuda_close(&own->cuda);
  }
  free(own);
}

void stress_check_natives(const stress_rig *rig) {
  const stress_counts *counts = &rig->counts;
  if (counts->native_calls != counts->natives_submitted ||
      counts->native_releases != counts->natives_recorded) {
    stress_fail(rig,
                "native functions had %" PRIu64 " calls for %" PRIu64 " submitted, and %" PRIu64
                " releases for %" PRIu64 " recorded",
                counts->native_calls, counts->natives_submitted, counts->native_releases,
                counts->natives_recorded);
  }
}
