#include "scheduler/issue/prefetch.h"

#include "pool/buffer/residency.h"

// A hint costs tens of microseconds whatever its size, so near ones in one slab become one.
#define NEAR (64 * TL_KIB)
enum { MOST_HINTS = 32 };

// The two versions of the call share a name, but not their arguments.
static CUresult ask_driver(const tl_lane *lane, uint64_t address, uint64_t size, bool to_host) {
  const tl_context *context = lane->context;
  const tl_driver *driver = context->driver;
  if (driver->mem_prefetch_v2) {
    const CUmemLocation location = {
        .type = to_host ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
        .id = to_host ? 0 : (int)context->ordinal};
    return driver->mem_prefetch_v2(address, size, location, 0, lane->stream);
  }
  if (driver->mem_prefetch_v1) {
    return driver->mem_prefetch_v1(address, size, to_host ? CU_DEVICE_CPU : context->device,
                                   lane->stream);
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

// Memory is managed only on a device with concurrent managed access.
static tl_status issue_hint(const tl_buffer *buffer, uint64_t address, uint64_t size, bool to_host,
                            tl_lane *lane, tl_queue_counters *counters) {
  const CUresult result = buffer->traits & TL_TRAIT_MANAGED
                              ? ask_driver(lane, address, size, to_host)
                              : CUDA_ERROR_NOT_SUPPORTED;
  ++*(result == CUDA_SUCCESS ? &counters->prefetches : &counters->prefetches_skipped);
  return tl_result_is_fatal(result)
             ? tl_context_lose(lane->context, result, tl_driver_names.mem_prefetch_v1)
             : TL_OK;
}

tl_status tl_prefetch_issue(const tl_run *run, const tl_command *command) {
  const tl_program *program = run->program;
  const tl_access *access = &program->accesses[command->first_access];
  uint64_t offset = 0;
  tl_buffer *buffer = tl_run_buffer(run, command, 0, &offset);
  const bool to_host = command->prefetch_target == TL_PREFETCH_TO_HOST;
  (to_host ? tl_residency_forget : tl_residency_add)(buffer, offset, access->region.width);
  return issue_hint(buffer, tl_run_address(run, command, 0), access->region.width, to_host,
                    run->lane, run->counters);
}

// Hints that are not yet given, none of which touches another.
typedef struct pending_hints {
  tl_lane *lane;
  tl_queue_counters *counters;
  size_t count;
  struct hint {
    const tl_buffer *buffer;
    uint64_t slab;  // 0 if it joins no other.
    uint64_t begin, end;
  } items[MOST_HINTS];
} pending_hints;

static tl_status flush(pending_hints *all) {
  for (; all->count > 0; --all->count) {
    const struct hint *last = &all->items[all->count - 1];
    TL_TRY(issue_hint(last->buffer, last->begin, last->end - last->begin, false, all->lane,
                      all->counters));
  }
  return TL_OK;
}

static bool can_join(const struct hint *a, const struct hint *b) {
  return a->slab && a->slab == b->slab && a->begin <= b->end + NEAR && b->begin <= a->end + NEAR;
}

static tl_status add_hint(pending_hints *all, struct hint wanted) {
  for (size_t i = all->count; i-- > 0;) {
    if (can_join(&all->items[i], &wanted)) {
      wanted.begin = tl_min(wanted.begin, all->items[i].begin);
      wanted.end = tl_max(wanted.end, all->items[i].end);
      all->items[i] = all->items[--all->count];
    }
  }
  TL_TRY(all->count == MOST_HINTS ? flush(all) : TL_OK);
  all->items[all->count++] = wanted;
  return TL_OK;
}

static tl_status add_operand(pending_hints *all, const tl_run *run, const tl_command *command,
                             uint32_t operand) {
  const tl_program *program = run->program;
  const tl_access *access = &program->accesses[command->first_access + operand];
  uint64_t first = 0;
  tl_buffer *buffer = tl_run_buffer(run, command, operand, &first);
  if (!(buffer->traits & TL_TRAIT_AUTO_PREFETCH)) {
    return TL_OK;
  }
  const tl_region *region = &access->region;
  const uint64_t start = tl_run_address(run, command, operand) - first;
  // A buffer's block cannot go while the run lasts. A temporary's handle has no block.
  const bool joins = (buffer->traits & (TL_TRAIT_MANAGED | TL_TRAIT_IMPORTED)) == TL_TRAIT_MANAGED;
  const uint64_t slab = joins && buffer->block ? buffer->block->slab : 0;
  uint64_t segments = tl_residency_mark(buffer, first, tl_region_last(region) + 1 - region->offset);
  while (segments) {
    uint64_t offset = 0;
    uint64_t size = 0;
    tl_residency_next_range(buffer, &segments, &offset, &size);
    TL_TRY(add_hint(all, (struct hint){buffer, slab, start + offset, start + offset + size}));
  }
  return TL_OK;
}

tl_status tl_prefetch_operands(const tl_run *run, const tl_step *step) {
  pending_hints all = {.lane = run->lane, .counters = run->counters};
  for (uint32_t i = 0; i < step->count; ++i) {
    const tl_command *command = tl_program_command(run->program, step, i);
    for (uint32_t operand = 0; operand < command->access_count; ++operand) {
      TL_TRY(add_operand(&all, run, command, operand));
    }
  }
  return flush(&all);
}
