// Memory pools, and allocation in stream order.
//
// A freed block is *pending* until the host has seen its free complete. Until then it keeps its
// addresses and its memory, and only an alloc that follows the free may have them.
#include <stdlib.h>

#include "driver/emulator/memory.h"

#define GROWTH (2 * TL_MIB)
#define LIMIT_STEP (32 * TL_MIB)

typedef struct pending_frees {
  tl_dlist link;
  uint32_t slot;
  emu_extents extents;
} pending_frees;

// It outlives its handle for as long as it is busy.
struct emu_pool {
  emu_object object;
  tl_dlist link;     // In its device's pools.
  tl_dlist pending;  // A pending_frees for each stream that has any.
  bool destroyed;
  uint64_t limit, threshold;
  uint64_t used, used_high;  // As asked for.
  uint64_t busy;             // The padded sizes of live and pending blocks.
  uint64_t unsynchronised;   // The most that has been busy since the host last synchronised.
  uint64_t reserved, reserved_high;
  int policies[3];  // The three reuse attributes, from the first.
};

typedef struct block_op {
  emu_op op;
  emu_block *block;
  bool pooled, ran;
} block_op;

static void free_addresses(emu_pool *pool, uint64_t address, uint64_t size) {
  pool->unsynchronised = tl_max(pool->unsynchronised, pool->busy);
  pool->busy -= size;
  tl_emu_addresses_free(pool->object.device, address, size);
}

static void reclaim(emu_pool *pool, bool everything) {
  TL_DLIST_EACH(link, &pool->pending) {
    pending_frees *frees = TL_CONTAINER(link, pending_frees, link);
    const uint64_t seen = everything ? UINT64_MAX : tl_emu_seen(&tl_emu.host, frees->slot);
    for (emu_range range; tl_emu_extents_pop_oldest(&frees->extents, seen, &range);) {
      free_addresses(pool, range.start, range.width);
    }
    if (!frees->extents.tree) {
      tl_dlist_remove(link);
      free(frees);
    }
  }
}

static void trim(emu_pool *pool, uint64_t keep) {
  const uint64_t target = tl_round_up(tl_max(pool->busy, tl_min(keep, pool->reserved)), GROWTH);
  pool->object.device->ledger.reserved_bytes -= pool->reserved - target;
  pool->reserved = target;
}

void tl_emu_pools_reclaim(emu_device *device, bool synchronised) {
  TL_DLIST_EACH(link, &device->pools) {
    emu_pool *pool = TL_CONTAINER(link, emu_pool, link);
    reclaim(pool, device->closing);
    if (pool->destroyed || synchronised) {
      pool->unsynchronised = 0;
      trim(pool, pool->destroyed ? 0 : pool->threshold / GROWTH * GROWTH);
    }
    if (pool->destroyed && pool->busy == 0) {
      tl_dlist_remove(link);
      free(pool);
    }
  }
}

static pending_frees *pending_of(emu_pool *pool, uint32_t slot) {
  TL_DLIST_EACH(link, &pool->pending) {
    pending_frees *frees = TL_CONTAINER(link, pending_frees, link);
    if (frees->slot == slot) {
      return frees;
    }
  }
  pending_frees *frees = malloc(sizeof *frees);
  if (frees) {
    frees->slot = slot;
    tl_emu_extents_init(&frees->extents);
    tl_dlist_append(&pool->pending, &frees->link);
  }
  return frees;
}

void tl_emu_pool_free_block(emu_block *block, emu_epoch when) {
  emu_pool *pool = block->pool;
  const uint64_t address = block->live.range.start;
  const uint64_t size = tl_emu_padded_size(block->live.range.width);
  block->pool = NULL;
  pool->used -= block->live.range.width;
  if (when.slot == EMU_HOST_SLOT) {
    free_addresses(pool, address, size);
    return;
  }
  reclaim(pool, false);  // Or a free that the host has seen could merge with this one.
  pending_frees *frees = pending_of(pool, when.slot);
  if (!frees || !tl_emu_extents_add(&frees->extents, address, size, when.tick)) {
    pool->unsynchronised = tl_max(pool->unsynchronised, pool->busy);
    pool->busy -= size;  // The addresses stay unused.
  }
}

// The address of `size` more busy bytes, or 0.
static uint64_t alloc_addresses(emu_pool *pool, const emu_timestamp *timestamp, uint64_t size) {
  TL_DLIST_EACH(link, &pool->pending) {
    pending_frees *frees = TL_CONTAINER(link, pending_frees, link);
    const uint64_t address =
        tl_emu_extents_alloc(&frees->extents, size, tl_emu_seen(timestamp, frees->slot));
    if (address) {
      return address;
    }
  }
  emu_device *device = pool->object.device;
  const uint64_t reserved = tl_max(pool->reserved, tl_round_up(pool->busy + size, GROWTH));
  if (reserved > pool->limit || !tl_emu_can_reserve(device, reserved - pool->reserved)) {
    return 0;
  }
  const uint64_t address = tl_emu_addresses_alloc(device, size);
  if (address) {
    tl_emu_reserve(device, reserved - pool->reserved);
    pool->busy += size;
    pool->reserved = reserved;
    pool->reserved_high = tl_max(pool->reserved_high, reserved);
  }
  return address;
}

static void run_alloc(emu_op *op) { tl_emu_block_map(((block_op *)op)->block); }
static void end_alloc(emu_op *op) { tl_emu_block_release(((block_op *)op)->block); }

CUresult tl_emu_mem_alloc_from_pool(CUdeviceptr *out_address, size_t size, CUmemoryPool handle,
                                    CUstream stream_handle) {
  EMU_CALL(mem_alloc_from_pool);
  EMU_REQUIRE(out_address);
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_work(stream_handle, &stream));
  emu_device *device = stream->object.device;
  tl_emu_pools_reclaim(device, false);
  EMU_RESOLVE(emu_pool, pool, handle, EMU_POOL);
  EMU_TRY(tl_emu_need_context_of(pool->object.device));
  if (size == 0) {
    *out_address = 0;
    return EMU_REFUSE(CUDA_SUCCESS, TL_FINDING_ZERO_SIZE, "the size is 0, so the address is null");
  }
  block_op *alloc = size <= device->memory_bytes ? tl_emu_op_create(stream, sizeof *alloc) : NULL;
  const uint64_t address =
      alloc ? alloc_addresses(pool, &stream->issued, tl_emu_padded_size(size)) : 0;
  emu_block *block = address ? tl_emu_block_create(device, address, size, EMU_ON_DEVICE) : NULL;
  if (!block) {
    pool->busy -= address ? tl_emu_padded_size(size) : 0;  // The addresses stay unused.
    free(alloc);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  alloc->op.run = run_alloc;
  alloc->op.end = end_alloc;
  alloc->block = block;
  tl_emu_enqueue(stream, &alloc->op);
  block->refs++;
  block->pool = pool;
  block->allocated = stream->issued.at;
  pool->used += size;
  pool->used_high = tl_max(pool->used_high, pool->used);
  *out_address = address;
  return CUDA_SUCCESS;
}

static void run_free(emu_op *op) { ((block_op *)op)->ran = true; }

static void end_free(emu_op *op) {
  const block_op *freeing = (block_op *)op;
  const emu_range range = freeing->block->live.range;
  tl_emu_block_unmap(freeing->block, freeing->ran ? &op->timestamp : NULL, op->what);
  if (!freeing->pooled) {
    op->device->ledger.reserved_bytes -= tl_emu_padded_size(range.width);
    tl_emu_addresses_free(op->device, range.start, tl_emu_padded_size(range.width));
  }
}

static CUresult enqueue_free(emu_stream *stream, emu_block *block) {
  block_op *freeing = tl_emu_op_create(stream, sizeof *freeing);
  if (!freeing) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (!tl_emu_check_free_is_after_alloc(block, &stream->issued)) {
    freeing->op.after = block->allocated;  // The emulator's own books need the order.
  }
  freeing->op.run = run_free;
  freeing->op.end = end_free;
  freeing->block = block;
  freeing->pooled = block->pool;
  tl_emu_block_free(block, stream->issued.at.slot);
  tl_emu_enqueue(stream, &freeing->op);
  if (block->pool) {
    tl_emu_pool_free_block(block, stream->issued.at);
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_free_async(CUdeviceptr address, CUstream stream_handle) {
  EMU_CALL(mem_free_async);
  emu_stream *stream = NULL;
  const CUresult result = tl_emu_stream_for_work(stream_handle, &stream);
  emu_device *device = tl_emu_current_device();
  if (!device || result != device->lost) {
    return result;
  }
  if (!device->model->pools) {
    return EMU_REFUSE(CUDA_ERROR_NOT_SUPPORTED, TL_FINDING_MISUSE, "device %u has no pools",
                      device->ordinal);
  }
  emu_block *block = NULL;
  EMU_TRY(tl_emu_block_to_free(device, address, &block));
  if (result == CUDA_SUCCESS) {
    return enqueue_free(stream, block);
  }
  tl_emu_discard(block);
  return result;
}

CUresult tl_emu_pool_create(CUmemoryPool *out_pool, const CUmemPoolProps *properties) {
  EMU_CALL(pool_create);
  EMU_REQUIRE(out_pool);
  EMU_REQUIRE(properties);
  const uint32_t ordinal = (uint32_t)properties->location.id;
  if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || ordinal >= tl_emu.device_count ||
      !tl_emu.devices[ordinal].ledger.context_references) {
    return EMU_INVALID("a pool must hold pinned memory on a device whose context is retained");
  }
  emu_device *device = &tl_emu.devices[ordinal];
  EMU_TRY(device->lost);
  if (!device->model->pools) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  emu_pool *pool = malloc(sizeof *pool);
  if (!pool) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const uint64_t asked = tl_min(properties->maxSize, device->memory_bytes);
  *pool = (emu_pool){.limit = asked ? tl_round_up(asked, LIMIT_STEP) : UINT64_MAX,
                     .policies = {1, 1, 1}};
  if (tl_emu_handle_open(&pool->object, EMU_POOL, device) != CUDA_SUCCESS) {
    free(pool);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_dlist_init(&pool->pending);
  tl_dlist_append(&device->pools, &pool->link);
  *out_pool = pool->object.handle;
  return CUDA_SUCCESS;
}

static void destroy(void *object) {
  emu_pool *pool = object;
  tl_emu_handle_close(&pool->object);
  pool->destroyed = true;
}

CUresult tl_emu_pool_destroy(CUmemoryPool handle) {
  EMU_CALL(pool_destroy);
  EMU_RESOLVE(emu_pool, pool, handle, EMU_POOL);
  emu_device *device = pool->object.device;
  destroy(pool);
  tl_emu_pools_reclaim(device, false);
  return device->lost;
}

void tl_emu_pools_close(emu_device *device) {
  tl_emu_handles_sweep(device, EMU_POOL, destroy);
  tl_emu_pools_reclaim(device, false);
}

CUresult tl_emu_pool_trim_to(CUmemoryPool handle, size_t keep) {
  EMU_CALL(pool_trim_to);
  EMU_RESOLVE(emu_pool, pool, handle, EMU_POOL);
  EMU_TRY(pool->object.device->lost);
  reclaim(pool, false);
  // As measured: a free that the host has only polled does not count yet.
  trim(pool, tl_max(keep, pool->unsynchronised));
  return CUDA_SUCCESS;
}

static int *policy_of(emu_pool *pool, CUmemPool_attribute attribute) {
  const size_t index = (size_t)attribute - CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
  return index < TL_COUNT_OF(pool->policies) ? &pool->policies[index] : NULL;
}

static const uint64_t *counter_of(const emu_pool *pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return &pool->threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return &pool->reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return &pool->reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return &pool->used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return &pool->used_high;
    default:
      return NULL;
  }
}

CUresult tl_emu_pool_get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute,
                                   void *out_value) {
  EMU_CALL(pool_get_attribute);
  EMU_REQUIRE(out_value);
  EMU_RESOLVE(emu_pool, pool, handle, EMU_POOL);
  EMU_TRY(pool->object.device->lost);
  const int *policy = policy_of(pool, attribute);
  const uint64_t *counter = counter_of(pool, attribute);
  if (policy) {
    *(int *)out_value = *policy;
  } else if (counter) {
    *(cuuint64_t *)out_value = *counter;
  }
  return policy || counter ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult tl_emu_pool_set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute,
                                   void *value) {
  EMU_CALL(pool_set_attribute);
  EMU_REQUIRE(value);
  EMU_RESOLVE(emu_pool, pool, handle, EMU_POOL);
  EMU_TRY(pool->object.device->lost);
  int *policy = policy_of(pool, attribute);
  if (policy) {
    *policy = *(int *)value != 0;
  } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->threshold = *(cuuint64_t *)value;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && *(cuuint64_t *)value == 0) {
    pool->reserved_high = pool->reserved;
  } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && *(cuuint64_t *)value == 0) {
    pool->used_high = pool->used;
  } else {
    return EMU_INVALID("attribute %d cannot be set to that value", (int)attribute);
  }
  return CUDA_SUCCESS;
}
