// Kernel launches: checked against the device's limits at the call, and run later by their twins.
#include <string.h>

#include "driver/emulator/captures.h"
#include "driver/emulator/memory.h"
#include "driver/emulator/modules.h"

// The strictest alignment that a parameter can have, which is a tensor map's.
#define PARAMETER_ALIGNMENT 128

#define BAD_LAUNCH(function, format, ...)                                                     \
  EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_BAD_LAUNCH, "%s " format, (function)->name, \
             ##__VA_ARGS__)

typedef struct launch_op {
  emu_op op;
  tl_twin_launch launch;
  void (*twin)(const tl_twin_launch *launch);
  emu_module *module;
  const void *parameters[];  // The copies that they point to come next.
} launch_op;

static emu_op *op_of(const tl_twin_launch *launch) {
  return &TL_CONTAINER(launch, launch_op, launch)->op;
}

static void report_once(emu_op *op, tl_emulator_finding_kind kind, const char *message) {
  if (!op->reported) {
    tl_emu_report(kind, "%s on %s%s: %s", op->what, tl_emu_slot_name(op->timestamp.at.slot),
                  tl_emu_origin_text(op->origin, 0, false).text, message);
  }
  op->reported = true;
}

static void *touch(const tl_twin_launch *launch, uint64_t address, uint64_t width, uint64_t rows,
                   uint64_t pitch, bool write) {
  EMU_LOCKED();
  emu_range range;
  if (!tl_emu_strided(address, width, rows, pitch, &range)) {
    report_once(op_of(launch), TL_FINDING_OUT_OF_BOUNDS, "a range is empty, or its end overflows");
    return NULL;
  }
  return tl_emu_access(op_of(launch), &range, write, true) ? (void *)address : NULL;
}

static void fault(const tl_twin_launch *launch, const char *message) {
  EMU_LOCKED();
  report_once(op_of(launch), TL_FINDING_BAD_LAUNCH, message);
}

static void run_launch(emu_op *op) {
  const launch_op *launch = (launch_op *)op;
  tl_emu_unlock();
  launch->twin(&launch->launch);
  tl_emu_lock();
}

static void end_launch(emu_op *op) {
  emu_module *module = ((launch_op *)op)->module;
  if (--module->launches == 0 && module->unloading) {
    pthread_cond_broadcast(&tl_emu.progress);
  }
}

static CUresult check_shape(const emu_function *function, const CUlaunchConfig *config) {
  if (!config->gridDimX || !config->gridDimY || !config->gridDimZ || config->gridDimX > INT32_MAX ||
      config->gridDimY > UINT16_MAX || config->gridDimZ > UINT16_MAX) {
    return BAD_LAUNCH(function,
                      "has a grid of %u x %u x %u, outside 1 to 2147483647 x 65535 x 65535",
                      config->gridDimX, config->gridDimY, config->gridDimZ);
  }
  const uint64_t plane = (uint64_t)config->blockDimX * config->blockDimY;
  if (!plane || !config->blockDimZ || config->blockDimZ > 64 ||
      plane > EMU_MAX_BLOCK_THREADS / config->blockDimZ) {
    return BAD_LAUNCH(function,
                      "has a block of %u x %u x %u, outside 1 to 1024 threads and 64 in z",
                      config->blockDimX, config->blockDimY, config->blockDimZ);
  }
  if (config->sharedMemBytes > (unsigned)function->shared_limit) {
    return BAD_LAUNCH(function, "needs %u bytes of shared memory, but has opted in to %d",
                      config->sharedMemBytes, function->shared_limit);
  }
  return CUDA_SUCCESS;
}

static bool cluster_fits(const CUlaunchConfig *config, const CUlaunchAttributeValue *value) {
  const unsigned x = value->clusterDim.x;
  const unsigned y = value->clusterDim.y;
  const unsigned z = value->clusterDim.z;
  return x && y && z && config->gridDimX % x == 0 && config->gridDimY % y == 0 &&
         config->gridDimZ % z == 0 && (uint64_t)x * y * z <= 8;
}

// A programmatic launch runs in plain stream order: a twin has no early part.
static CUresult check_attributes(const emu_function *function, const CUlaunchConfig *config) {
  if (config->numAttrs) {
    EMU_REQUIRE(config->attrs);
  }
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const CUlaunchAttribute *attribute = &config->attrs[i];
    const bool cluster = attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    const bool programmatic =
        attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
        attribute->value.programmaticStreamSerializationAllowed;
    if ((cluster || programmatic) && function->object.device->model->major < 9) {
      return BAD_LAUNCH(function, "has launch attribute %d, which needs sm_90", (int)attribute->id);
    }
    if (cluster && !cluster_fits(config, &attribute->value)) {
      return BAD_LAUNCH(function,
                        "has a cluster that is over 8 blocks or does not divide its grid");
    }
  }
  return CUDA_SUCCESS;
}

// A twin gives sizes only. An alignment divides its size, and none is taken to be over 8.
static CUresult check_parameters(const emu_function *function, void **parameters) {
  const tl_twin *twin = function->twin;
  const bool large = function->object.device->model->major >= 7 &&
                     tl_emu.settings.profile->driver_version >= 12010;
  const uint64_t limit = large ? 32764 : 4096;
  uint64_t total = 0;
  for (size_t i = 0; i < twin->parameter_count; i++) {
    if (!parameters || !parameters[i]) {
      return BAD_LAUNCH(function, "is given no parameter %zu", i);
    }
    const uint64_t size = tl_min(twin->parameter_sizes[i], UINT32_MAX);
    total = tl_round_up(total, (size | 8) & -(size | 8)) + size;
  }
  if (total > limit) {
    return BAD_LAUNCH(function, "has %" PRIu64 " bytes of parameters, but the limit is %" PRIu64,
                      total, limit);
  }
  return CUDA_SUCCESS;
}

static CUresult enqueue(emu_stream *stream, const emu_function *function,
                        const CUlaunchConfig *config, void **parameters) {
  const tl_twin *twin = function->twin;
  size_t size = sizeof(launch_op) + twin->parameter_count * sizeof(void *);
  for (size_t i = 0; i < twin->parameter_count; i++) {
    size += twin->parameter_sizes[i] + PARAMETER_ALIGNMENT;
  }
  launch_op *op = tl_emu_op_create(stream, size);
  if (!op) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  char *next = (char *)(op->parameters + twin->parameter_count);
  for (size_t i = 0; i < twin->parameter_count; i++) {
    next += -(uintptr_t)next % PARAMETER_ALIGNMENT;
    op->parameters[i] = memcpy(next, parameters[i], twin->parameter_sizes[i]);
    next += twin->parameter_sizes[i];
  }
  op->op = (emu_op){.run = run_launch, .end = end_launch, .what = function->name};
  op->launch = (tl_twin_launch){
      .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
      .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
      .shared_bytes = config->sharedMemBytes,
      .parameters = op->parameters,
      .data = twin->data,
      .touch = touch,
      .fault = fault,
  };
  op->twin = twin->run;
  op->module = function->module;
  op->module->launches++;
  tl_emu_enqueue(stream, &op->op);
  return CUDA_SUCCESS;
}

CUresult tl_emu_check_launch(const emu_function *function, const CUlaunchConfig *config,
                             void **parameters, void **extra) {
  EMU_TRY(tl_emu_need_context_of(function->object.device));
  if (!function->twin) {
    return BAD_LAUNCH(function, "has no twin to run in its place");
  }
  if (extra) {
    return BAD_LAUNCH(function, "is given `extra`, which the emulator does not read");
  }
  EMU_TRY(check_shape(function, config));
  EMU_TRY(check_attributes(function, config));
  return check_parameters(function, parameters);
}

CUresult tl_emu_launch(const CUlaunchConfig *config, CUfunction handle, void **parameters,
                       void **extra) {
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_node(config->hStream, &stream));
  EMU_RESOLVE(emu_function, function, handle, EMU_FUNCTION);
  EMU_TRY(tl_emu_check_launch(function, config, parameters, extra));
  return stream->captured ? tl_emu_capture_kernel(stream->captured, config, handle, parameters)
                          : enqueue(stream, function, config, parameters);
}

CUresult tl_emu_launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, CUstream stream, void **parameters,
                              void **extra) {
  EMU_CALL(launch_kernel);
  const CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                                 block_z, shared_bytes, stream, NULL,    0};
  return tl_emu_launch(&config, function, parameters, extra);
}

CUresult tl_emu_launch_kernel_ex(const CUlaunchConfig *config, CUfunction function,
                                 void **parameters, void **extra) {
  EMU_CALL(launch_kernel_ex);
  EMU_REQUIRE(config);
  return tl_emu_launch(config, function, parameters, extra);
}

// An emulated multiprocessor holds one block, and any of them can form a cluster.
CUresult tl_emu_max_active_clusters(int *out_count, CUfunction handle,
                                    const CUlaunchConfig *config) {
  EMU_CALL(max_active_clusters);
  EMU_REQUIRE(out_count && config);
  EMU_RESOLVE(emu_function, function, handle, EMU_FUNCTION);
  EMU_TRY(tl_emu_need_context_of(function->object.device));
  EMU_TRY(function->object.device->lost);
  EMU_TRY(check_shape(function, config));
  EMU_TRY(check_attributes(function, config));
  for (unsigned i = 0; i < config->numAttrs; i++) {
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      const CUlaunchAttributeValue *value = &config->attrs[i].value;
      const unsigned blocks = value->clusterDim.x * value->clusterDim.y * value->clusterDim.z;
      *out_count = function->object.device->model->multiprocessors / (int)blocks;
      return CUDA_SUCCESS;
    }
  }
  return BAD_LAUNCH(function, "is given no cluster size");
}
