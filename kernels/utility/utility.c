// Launches of the fill, copy, write and delay kernels, and their twins.
#include "kernels/utility/utility.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#include "base/math.h"
#include "kernels/plan/registry.h"

extern const unsigned char tl_utility_image[], tl_portable_utility_image[];

enum { FILL_THREADS = 256, FILL_BYTES_PER_BLOCK = FILL_THREADS * 64, FILL_BLOCKS_PER_SM = 32 };
enum { COPY_THREADS = 256, COPY_BLOCKS_PER_SM = 32, LARGEST_UNIT = 16, TALLEST_GRID = 65535 };

void tl_kernels_describe_fill(const tl_kernels *kernels, uint64_t address, uint64_t size,
                              uint32_t pattern, tl_utility_launch *out_launch) {
  const uint64_t blocks =
      tl_min(tl_ceil_div(size, FILL_BYTES_PER_BLOCK),
             tl_max(kernels->context->caps.multiprocessors, 1) * FILL_BLOCKS_PER_SM);
  out_launch->fill = (tl_fill_parameter){address, size, pattern};
  out_launch->launch = (tl_launch){.function = kernels->fill,
                                   .grid = {(uint32_t)blocks, 1, 1},
                                   .block = {FILL_THREADS, 1, 1},
                                   .pdl = kernels->utility_pdl,
                                   .parameters = {&out_launch->fill}};
}

void tl_kernels_describe_copy_rows(const tl_kernels *kernels, uint64_t target,
                                   uint64_t target_pitch, uint64_t source, uint64_t source_pitch,
                                   uint64_t width, uint64_t rows, tl_utility_launch *out_launch) {
  const uint64_t apart = (target - source) | (target_pitch - source_pitch) | LARGEST_UNIT;
  const uint64_t unit = apart & -apart;
  // Narrow rows share a block. The kernel's loops cover whatever the grid does not.
  const uint64_t slots = tl_ceil_div(width, unit);
  unsigned across = 1;
  while (across < slots && across < COPY_THREADS) {
    across *= 2;
  }
  const unsigned down = COPY_THREADS / across;
  const uint64_t blocks = tl_max(kernels->context->caps.multiprocessors, 1) * COPY_BLOCKS_PER_SM;
  const uint64_t grid_y = tl_min(tl_ceil_div(rows, down), tl_min(blocks, TALLEST_GRID));
  const uint64_t grid_x = tl_min(tl_ceil_div(slots, across), tl_ceil_div(blocks, grid_y));
  out_launch->copy =
      (tl_copy_parameter){target, target_pitch, source, source_pitch, width, rows, unit};
  out_launch->launch = (tl_launch){.function = kernels->copy_rows,
                                   .grid = {(uint32_t)grid_x, (uint32_t)grid_y, 1},
                                   .block = {across, down, 1},
                                   .pdl = kernels->utility_pdl,
                                   .parameters = {&out_launch->copy}};
}

tl_status tl_kernels_copy_rows(const tl_kernels *kernels, CUstream stream, uint64_t target,
                               uint64_t target_pitch, uint64_t source, uint64_t source_pitch,
                               uint64_t width, uint64_t rows) {
  tl_utility_launch copy;
  tl_kernels_describe_copy_rows(kernels, target, target_pitch, source, source_pitch, width, rows,
                                &copy);
  return tl_launch_issue(kernels->context, &copy.launch, stream, true);
}

tl_status tl_kernels_write(const tl_kernels *kernels, CUstream stream, uint64_t address,
                           const void *bytes, uint64_t size) {
  tl_write_parameter write = {0};
  void *parameters[] = {&write};
  for (uint64_t done = 0; done < size; done += write.size) {
    write.address = address + done;
    write.size = tl_min(size - done, sizeof write.bytes);
    memcpy(write.bytes, (const char *)bytes + done, write.size);
    TL_TRY(TL_CU(kernels->context, launch_kernel, kernels->write, 1, 1, 1, FILL_THREADS, 1, 1, 0,
                 stream, parameters, NULL));
  }
  return TL_OK;
}

tl_status tl_kernels_delay(const tl_kernels *kernels, CUstream stream, uint64_t duration_ns) {
  void *parameters[] = {&duration_ns};
  return TL_CU(kernels->context, launch_kernel, kernels->delay, 1, 1, 1, 1, 1, 1, 0, stream,
               parameters, NULL);
}

static void run_fill(const tl_twin_launch *launch) {
  const tl_fill_parameter *fill = launch->parameters[0];
  const uint64_t address = fill->address, size = fill->size;
  const uint32_t pattern = (uint32_t)fill->pattern;
  unsigned char *bytes = launch->touch(launch, address, size, 1, size, true);
  if (!bytes) {
    return;
  }
  memcpy(bytes, &pattern, tl_min(size, sizeof pattern));
  for (uint64_t done = sizeof pattern; done < size; done *= 2) {
    memcpy(bytes + done, bytes, tl_min(done, size - done));
  }
}

static void run_copy_rows(const tl_twin_launch *launch) {
  tl_copy_parameter copy;
  memcpy(&copy, launch->parameters[0], sizeof copy);
  const char *source =
      launch->touch(launch, copy.source, copy.width, copy.rows, copy.source_pitch, false);
  char *target =
      source ? launch->touch(launch, copy.target, copy.width, copy.rows, copy.target_pitch, true)
             : NULL;
  for (uint64_t row = 0; target && row < copy.rows; ++row) {
    const uint64_t to = row * copy.target_pitch;
    const uint64_t from = row * copy.source_pitch;
    if ((copy.target + to) % copy.unit != (copy.source + from) % copy.unit) {
      launch->fault(launch, "a row's source is not aligned for the copy's vectors");
      return;
    }
    memcpy(target + to, source + from, copy.width);
  }
}

static void run_write(const tl_twin_launch *launch) {
  const tl_write_parameter *write = launch->parameters[0];
  void *bytes = launch->touch(launch, write->address, write->size, 1, write->size, true);
  if (bytes) {
    memcpy(bytes, write->bytes, write->size);
  }
}

static void run_delay(const tl_twin_launch *launch) {
  const uint64_t second = 1000000000;
  uint64_t duration_ns;
  memcpy(&duration_ns, launch->parameters[0], sizeof duration_ns);
  struct timespec left = {(time_t)(duration_ns / second), (long)(duration_ns % second)};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

static const size_t fill_sizes[] = {sizeof(tl_fill_parameter)};
static const size_t copy_sizes[] = {sizeof(tl_copy_parameter)};
static const size_t write_sizes[] = {sizeof(tl_write_parameter)};
static const size_t delay_sizes[] = {sizeof(uint64_t)};

static const tl_twin fill_twin = {run_fill, NULL, TL_COUNT_OF(fill_sizes), fill_sizes};
static const tl_twin copy_rows_twin = {run_copy_rows, NULL, TL_COUNT_OF(copy_sizes), copy_sizes};
static const tl_twin write_twin = {run_write, NULL, TL_COUNT_OF(write_sizes), write_sizes};
static const tl_twin delay_twin = {run_delay, NULL, TL_COUNT_OF(delay_sizes), delay_sizes};

tl_status tl_kernels_load_utility(tl_kernels *kernels, bool portable) {
  tl_context *context = kernels->context;
  kernels->utility_pdl = !portable && context->caps.compute_capability >= 90;
  TL_TRY(tl_module_load(context, portable ? tl_portable_utility_image : tl_utility_image,
                        &kernels->utility));
  CUmodule module = kernels->utility;
  TL_TRY(tl_module_resolve(context, module, "tl_fill", &fill_twin, 0, &kernels->fill));
  TL_TRY(
      tl_module_resolve(context, module, "tl_copy_rows", &copy_rows_twin, 0, &kernels->copy_rows));
  TL_TRY(tl_module_resolve(context, module, "tl_write", &write_twin, 0, &kernels->write));
  return tl_module_resolve(context, module, "tl_delay", &delay_twin, 0, &kernels->delay);
}
