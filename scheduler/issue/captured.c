#include "scheduler/issue/captured.h"

#include "base/alloc.h"

static tl_status await_helper(tl_lane *helper) {
  return tl_fence_wait(tl_lane_fence(helper), TL_FOREVER);
}

// What the lane freed before the capture is out of the helper's reach, since no event can be
// recorded for it now. So the lane's own heap is the second choice.
tl_status tl_captured_bind(tl_capture *capture, tl_lane *lane, tl_pool *pool, tl_buffer *buffer) {
  tl_lane *helper = NULL;
  TL_TRY(tl_lanes_helper(lane->owner, &helper));
  const tl_status status = tl_buffer_bind(buffer, pool, helper);
  if (status != TL_OK) {
    tl_error *error = tl_error_capture(status);
    const tl_status again =
        status == TL_OUT_OF_MEMORY && tl_buffer_bind(buffer, pool, lane) == TL_OK
            ? TL_OK
            : tl_error_report(error);
    tl_error_release(error);
    TL_TRY(again);
  }
  tl_buffer_set_lane(buffer, lane);
  TL_TRY(await_helper(helper));
  return tl_buffer_hold(buffer, capture);
}

// ---- Programs ----

typedef struct kept_run {
  tl_task task;
  tl_device *device;
  tl_program *program;  // May be NULL.
} kept_run;

static void release_run(tl_task *task) {
  kept_run *kept = TL_CONTAINER(task, kept_run, task);
  tl_program_release(kept->program);
  tl_device_release(kept->device);
  tl_free(kept);
}

static tl_status hold_buffers(const tl_use_set *uses, tl_capture *capture) {
  for (uint32_t i = 0; i < uses->count; ++i) {
    const tl_use *use = tl_use_at(uses, i);
    if (!use->allocates && !use->is_parameter && !use->buffer->is_address_space) {
      TL_TRY(tl_buffer_hold(use->buffer, capture));
    }
  }
  return TL_OK;
}

tl_status tl_captured_keep_run(const tl_run *run) {
  tl_program *program = run->program;
  // Other commands may have pinned data or an executable. A matmul's launch needs only its kernel.
  const bool needs_program = program->gemm_count < program->command_count;
  if (needs_program || !run->capture->keeps_kernels) {
    kept_run *kept = tl_calloc(1, sizeof *kept);
    if (!kept) {
      return TL_NO_HOST_MEMORY("a graph's hold on a list");
    }
    kept->device = tl_device_retain(program->device);
    if (needs_program) {
      kept->program = program;
      tl_ref(&program->refs);
    }
    tl_capture_keep(run->capture, &kept->task, release_run);
    run->capture->keeps_kernels = true;
  }
  TL_TRY(hold_buffers(&program->uses, run->capture));
  return run->bindings ? hold_buffers(&run->bindings->uses, run->capture) : TL_OK;
}

// ---- Scratch ----

typedef struct scratch {
  tl_task task;
  tl_dlist link;  // In its capture, if it is reusable.
  tl_block *block;
  uint64_t size;
  const tl_pool *pool;
  tl_lane *lane, *owner;  // Whose captured work uses it, and whose heap it came from.
  bool busy;
} scratch;

static void release_scratch(tl_task *task) {
  scratch *own = TL_CONTAINER(task, scratch, task);
  tl_pool_free_block_after(own->block, own->owner);
  tl_free(own);
}

static tl_block *reuse_scratch(const tl_run *run, const tl_pool *pool, uint64_t size) {
  scratch *best = NULL;
  tl_spin_lock(&run->capture->lock);
  TL_DLIST_EACH(link, &run->capture->scratch) {
    scratch *own = TL_CONTAINER(link, scratch, link);
    if (!own->busy && own->lane == run->lane && own->pool == pool && own->size >= size &&
        (!best || own->size < best->size)) {
      best = own;
    }
  }
  if (best) {
    best->busy = true;
  }
  tl_spin_unlock(&run->capture->lock);
  return best ? best->block : NULL;
}

tl_status tl_captured_alloc(const tl_run *run, tl_pool *pool, uint64_t size, bool reusable,
                            tl_block **out_block) {
  if (reusable && (*out_block = reuse_scratch(run, pool, size))) {
    return TL_OK;
  }
  tl_lane *helper = NULL;
  TL_TRY(tl_lanes_helper(run->lane->owner, &helper));
  scratch *own = tl_malloc(sizeof *own);
  if (!own) {
    return TL_NO_HOST_MEMORY("a graph's scratch");
  }
  *own = (scratch){.size = size, .pool = pool, .lane = run->lane, .owner = helper, .busy = true};
  tl_status status = tl_pool_alloc_block(pool, helper, size, NULL, &own->block);
  if (status == TL_OUT_OF_MEMORY && reusable) {
    tl_error *error = tl_error_capture(status);
    own->owner = run->lane;
    status = tl_pool_alloc_block(pool, run->lane, size, NULL, &own->block) == TL_OK
                 ? TL_OK
                 : tl_error_report(error);
    tl_error_release(error);
  }
  if (status != TL_OK) {
    tl_free(own);
    return status;
  }
  if (reusable) {
    tl_spin_lock(&run->capture->lock);
    tl_dlist_append(&run->capture->scratch, &own->link);
    tl_spin_unlock(&run->capture->lock);
  }
  *out_block = own->block;
  tl_capture_keep(run->capture, &own->task, release_scratch);
  return await_helper(helper);
}

void tl_captured_free(const tl_run *run, const tl_block *block) {
  tl_spin_lock(&run->capture->lock);
  TL_DLIST_EACH(link, &run->capture->scratch) {
    scratch *own = TL_CONTAINER(link, scratch, link);
    own->busy = own->busy && own->block != block;
  }
  tl_spin_unlock(&run->capture->lock);
}
