#include "scheduler/launches.h"

#include <string.h>

#include "base/alloc.h"

typedef enum batch_state { UNPLANNED, PLANNED_FOR_ONCE, PLANNED_FOR_REPEATS } batch_state;

typedef struct batch {
  batch_state state;
  tl_gemm_batch *plan;
  tl_block *table;
} batch;

struct tl_launches {
  tl_launches *next;
  tl_lane *lane;
  batch *batches;  // All of its capacity is initialised.
  tl_gemm *gemms;  // With the addresses that the batches were planned for.
  size_t batch_capacity, gemm_capacity;
};

static tl_status launches_for(tl_program *program, tl_lane *lane, tl_launches **out_launches) {
  tl_launches *launches = program->launches;
  while (launches && launches->lane != lane) {
    launches = launches->next;
  }
  if (!launches) {
    if (!(launches = tl_calloc(1, sizeof *launches))) {
      return TL_NO_HOST_MEMORY("a list's launches");
    }
    launches->lane = lane;
    launches->next = program->launches;
    while (!atomic_compare_exchange_weak(&program->launches, &launches->next, launches)) {
    }
  }
  TL_TRY(TL_RESERVE(launches->gemms, launches->gemm_capacity, program->gemm_count));
  const size_t initialised = launches->batch_capacity;
  TL_TRY(TL_RESERVE(launches->batches, launches->batch_capacity, program->batch_count));
  for (size_t i = initialised; i < launches->batch_capacity; ++i) {
    launches->batches[i] = (batch){0};
  }
  *out_launches = launches;
  return TL_OK;
}

static void forget(batch *planned, tl_lane *lane) {
  if (planned->table) {
    tl_pool_give_after(planned->table, lane);
  }
  planned->table = NULL;
  planned->state = UNPLANNED;
}

// Writes the step's matmuls with their addresses. True if they were `planned` with the same ones.
static bool resolve(const tl_program *program, const tl_step *step, tl_block *const *temporaries,
                    bool planned, tl_gemm *gemms) {
  for (uint32_t i = 0; i < step->count; ++i) {
    const tl_command *command = tl_program_command(program, step, i);
    const bool reads = command->gemm.k > 0;
    const uint64_t c = tl_program_address(program, command, 0, temporaries);
    const uint64_t a = reads ? tl_program_address(program, command, 1, temporaries) : 0;
    const uint64_t b = reads ? tl_program_address(program, command, 2, temporaries) : 0;
    const uint32_t last = command->access_count - 1;
    const uint64_t bias =
        last > (reads ? 2 : 0) ? tl_program_address(program, command, last, temporaries) : 0;
    planned =
        planned && gemms[i].a == a && gemms[i].b == b && gemms[i].c == c && gemms[i].bias == bias;
    gemms[i] = command->gemm;
    gemms[i].a = a;
    gemms[i].b = b;
    gemms[i].c = c;
    gemms[i].bias = bias;
  }
  return planned;
}

static tl_status upload_table(tl_device *device, tl_lane *lane, batch *planned) {
  const void *bytes = NULL;
  const size_t size = tl_gemm_batch_table(planned->plan, &bytes);
  if (size == 0) {
    return TL_OK;
  }
  TL_TRY(tl_pool_take(device->pool, lane, size, NULL, &planned->table));
  const uint64_t address = planned->table->address;
  tl_snapshot snapshot;
  if (!tl_snapshot_pin(device->staging, bytes, size, &snapshot)) {
    // Waiting for pinned memory would make this queue wait for others.
    return tl_kernels_write(device->kernels, lane->stream, address, bytes, size);
  }
  const tl_status status = tl_snapshot_upload(device->staging, &snapshot, lane, address, size);
  tl_snapshot_give(device->staging, &snapshot,
                   &(tl_marks){.count = 1, .few = {tl_lane_mark(lane)}});
  return status;
}

tl_status tl_launches_issue(tl_program *program, const tl_step *step, tl_lane *lane,
                            tl_block *const *temporaries, tl_queue_counters *counters) {
  tl_launches *launches = NULL;
  TL_TRY(launches_for(program, lane, &launches));
  batch *planned = &launches->batches[step->batch];
  tl_gemm *gemms = &launches->gemms[step->first_gemm];
  const bool same = planned->state == UNPLANNED || step->names_temporary
                        ? resolve(program, step, temporaries, planned->state != UNPLANNED, gemms)
                        : true;
  // The second time shows that the list is replayed, which pays for a table on the device.
  const bool fresh = !same || planned->state != PLANNED_FOR_REPEATS;
  if (fresh) {
    forget(planned, lane);
    TL_TRY(tl_gemm_batch_plan(program->device->kernels, gemms, step->count, same, &planned->plan));
    TL_TRY(upload_table(program->device, lane, planned));
    planned->state = same ? PLANNED_FOR_REPEATS : PLANNED_FOR_ONCE;
  }
  const uint64_t table = planned->table ? planned->table->address : 0;
  for (size_t i = 0; i < tl_gemm_batch_launch_count(planned->plan); ++i) {
    const bool follows_upload = i == 0 && fresh && table;
    TL_TRY(tl_launch_issue(program->device->context, tl_gemm_batch_launch(planned->plan, i, table),
                           lane->stream, !follows_upload));
  }
  counters->dispatches += step->count;
  counters->launches += tl_gemm_batch_launch_count(planned->plan);
  return TL_OK;
}

void tl_launches_clear(tl_launches *first) {
  for (tl_launches *launches = first; launches; launches = launches->next) {
    for (size_t i = 0; i < launches->batch_capacity; ++i) {
      forget(&launches->batches[i], launches->lane);
    }
  }
}

void tl_launches_destroy(tl_launches *first) {
  while (first) {
    tl_launches *launches = first;
    first = launches->next;
    for (size_t i = 0; i < launches->batch_capacity; ++i) {
      tl_gemm_batch_destroy(launches->batches[i].plan);
    }
    tl_free(launches->batches);
    tl_free(launches->gemms);
    tl_free(launches);
  }
}
