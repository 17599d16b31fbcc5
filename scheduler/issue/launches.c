#include "scheduler/issue/launches.h"

#include <string.h>

#include "base/alloc.h"
#include "scheduler/issue/captured.h"

// Writes the step's matmuls with their addresses. True if they were `planned` with the same ones.
static bool resolve(const tl_run *run, const tl_step *step, bool planned, tl_gemm *gemms) {
  for (uint32_t i = 0; i < step->count; ++i) {
    const tl_command *command = tl_program_command(run->program, step, i);
    tl_gemm gemm = run->program->gemms[command->matmul.gemm];
    const tl_access *accesses = &run->program->accesses[command->first_access];
    for (uint32_t j = 0; !command->matmul.addressed && j < command->access_count; ++j) {
      gemm.address[accesses[j].role] = tl_run_address(run, command, j);
    }
    planned = planned && memcmp(gemms[i].address, gemm.address, sizeof gemm.address) == 0;
    gemms[i] = gemm;
  }
  return planned;
}

static tl_status write_table(tl_device *device, tl_lane *lane, uint64_t address, const void *bytes,
                             size_t size) {
  tl_host_copy host_copy;
  if (!tl_host_copy_pin(device->staging, bytes, size, &host_copy)) {
    // Waiting for pinned memory would make this queue wait for others.
    return tl_kernels_write(device->kernels, lane->stream, address, bytes, size);
  }
  const tl_status status = tl_host_copy_upload(device->staging, &host_copy, lane, address, size);
  tl_host_copy_free(device->staging, &host_copy,
                    &(tl_fences){.count = 1, .few = {tl_lane_fence(lane)}});
  return status;
}

static tl_status upload_table(const tl_run *run, tl_batch *planned) {
  tl_device *device = run->program->device;
  const void *bytes = NULL;
  const size_t size = tl_gemm_batch_table(planned->plan, &bytes);
  if (size == 0) {
    return TL_OK;
  }
  if (run->capture) {
    TL_TRY(tl_captured_alloc(run, device->pool, size, false, &planned->table));
    tl_lane *helper = device->lanes->helper;
    TL_TRY(write_table(device, helper, planned->table->address, bytes, size));
    return tl_fence_wait(tl_lane_fence(helper), TL_FOREVER);
  }
  TL_TRY(tl_pool_alloc_block(device->pool, run->lane, size, NULL, &planned->table));
  planned->just_uploaded = true;
  return write_table(device, run->lane, planned->table->address, bytes, size);
}

// A matmul lets the next kernel start only once all earlier work has ended. So behind one, a buffer
// that no command since then writes may be read at once, unless a command names no ranges.
static bool is_ready(const tl_program *program, const tl_step *step, tl_operand_role role) {
  if (step->batch == 0) {
    return false;
  }
  for (const tl_step *earlier = step - 1;; --earlier) {
    const tl_command *command = tl_program_command(program, earlier, 0);
    if (command->kind == TL_COMMAND_MATMUL) {
      break;
    }
    if (!command->access_count && command->kind != TL_COMMAND_ALLOC &&
        command->kind != TL_COMMAND_FREE) {
      return false;
    }
  }
  for (uint32_t i = 0; i < step->count; ++i) {
    const tl_command *command = tl_program_command(program, step, i);
    const tl_access *accesses = &program->accesses[command->first_access];
    for (uint32_t j = 0; j < command->access_count; ++j) {
      const bool routed = role == TL_OPERAND_OFFSETS && command->matmul.follows_routed;
      if (accesses[j].role == role && !routed &&
          tl_use_at(&program->uses, accesses[j].buffer)->written) {
        return false;
      }
    }
  }
  return true;
}

static tl_status plan(const tl_run *run, const tl_step *step, const tl_gemm *resolved, bool repeats,
                      tl_batch *batch) {
  const tl_program *program = run->program;
  const tl_gemm *gemms = step->in_place
                             ? &program->gemms[tl_program_command(program, step, 0)->matmul.gemm]
                             : resolved;
  const tl_gemm_hints hints = {repeats, is_ready(program, step, TL_OPERAND_B),
                               is_ready(program, step, TL_OPERAND_OFFSETS)};
  TL_TRY(tl_gemm_batch_plan(program->device->kernels, gemms, step->count, hints, &batch->plan));
  TL_TRY(upload_table(run, batch));
  batch->state = repeats ? TL_PLANNED_FOR_REPEATS : TL_PLANNED_FOR_ONCE;
  return TL_OK;
}

tl_status tl_launches_prepare(tl_launches *launches, const tl_run *run, const tl_step *step,
                              bool for_graph) {
  tl_batch *planned = &launches->batches[step->batch];
  tl_gemm *resolved = &launches->gemms[step->first_gemm];
  const bool known = planned->state != TL_UNPLANNED;
  const bool same = step->in_place || (known && !step->has_late_address)
                        ? known
                        : resolve(run, step, known, resolved);
  if (same && planned->state == TL_PLANNED_FOR_REPEATS) {
    return TL_OK;
  }
  planned->generation = ++launches->generation;
  tl_batch_forget(planned, launches->lane);
  // The second time shows that the list is replayed, which pays for a table on the device.
  return plan(run, step, resolved, same || for_graph, planned);
}

void tl_batch_count(const tl_batch *batch, const tl_step *step, tl_queue_counters *counters) {
  const size_t count = tl_gemm_batch_launch_count(batch->plan);
  counters->dispatches += step->count;
  counters->launches += count;
  counters->splits_by_kernel += count - 1;
  if (step->batch > 0) {
    ++*(step->needs_matmul ? &counters->splits_by_dependency : &counters->splits_by_command);
  }
}

// PDL launches inherit uneven SM occupancy from each other. One launch in `pdl_period` waits for an
// empty GPU instead, which evens it out again. It is the first of its batch, so that the batch's
// launches still run side by side.
static bool skips_pdl(const tl_run *run, const tl_batch *batch, uint32_t period) {
  const size_t count = tl_gemm_batch_launch_count(batch->plan);
  const uint64_t before = *run->matmul_launches;
  *run->matmul_launches += count;
  return batch->just_uploaded || (period && before % period + count >= period);
}

static tl_status issue_batch(const tl_run *run, const tl_step *step, tl_batch *batch) {
  for (size_t i = 0; i < tl_gemm_batch_launch_count(batch->plan); ++i) {
    const tl_launch *launch = tl_batch_launch(batch, i);
    const bool pdl = i > 0 || !skips_pdl(run, batch, launch->pdl_period);
    TL_TRY(tl_launch_issue(run->lane->context, launch, run->lane->stream, pdl));
    batch->just_uploaded = false;
  }
  tl_batch_count(batch, step, run->counters);
  return TL_OK;
}

// The graph copies the launches and keeps the table, so the lane's cache is left alone.
static tl_status issue_captured(const tl_run *run, const tl_step *step) {
  tl_gemm *resolved = tl_calloc(step->count, sizeof *resolved);
  if (!resolved) {
    return TL_NO_HOST_MEMORY("a list's launches");
  }
  (void)resolve(run, step, false, resolved);
  tl_batch batch = {0};
  tl_status status = plan(run, step, resolved, true, &batch);
  status = status == TL_OK ? issue_batch(run, step, &batch) : status;
  tl_gemm_batch_destroy(batch.plan);
  tl_free(resolved);
  return status;
}

tl_status tl_launches_issue(const tl_run *run, const tl_step *step) {
  if (run->capture) {
    return issue_captured(run, step);
  }
  tl_launches *launches = NULL;
  TL_TRY(tl_launches_for(run->program, run->lane, &launches));
  TL_TRY(tl_launches_prepare(launches, run, step, false));
  return issue_batch(run, step, &launches->batches[step->batch]);
}
