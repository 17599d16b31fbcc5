#include "scheduler/issue/prefetch.h"

#include "pool/buffer/residency.h"
#include "scheduler/record/list.h"

// A hint costs tens of microseconds whatever its size, so near ones in one slab become one.
#define NEAR (64 * TL_KIB)
enum { MOST_WISHES = 32 };

tl_status tl_list_prefetch(tl_list *list, tl_buffer *buffer, uint64_t offset, uint64_t size,
                           tl_prefetch_target target) {
  TL_REQUIRE(list);
  if ((unsigned)target > TL_PREFETCH_TO_HOST) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "prefetch: %d is not a tl_prefetch_target", (int)target);
  }
  tl_operand operand = {.name = "the range",
                        .buffer = buffer,
                        .region = {offset, size, 1, size, 1, 0},
                        .unused = size == 0};
  TL_TRY(tl_operand_resolve("prefetch", &operand, size));
  // As a write, it stays behind the commands that still read the range on the device.
  operand.write = target == TL_PREFETCH_TO_HOST && (operand.buffer->traits & TL_TRAIT_MANAGED);
  const tl_command command = {.kind = TL_COMMAND_PREFETCH, .prefetch_target = target};
  return tl_list_record(list, "prefetch", size ? &command : NULL, &operand, 1);
}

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
static tl_status hint(const tl_buffer *buffer, uint64_t address, uint64_t size, bool to_host,
                      tl_lane *lane, tl_queue_counters *counters) {
  const CUresult result = buffer->traits & TL_TRAIT_MANAGED
                              ? ask_driver(lane, address, size, to_host)
                              : CUDA_ERROR_NOT_SUPPORTED;
  ++*(result == CUDA_SUCCESS ? &counters->prefetches : &counters->prefetches_skipped);
  return tl_result_is_fatal(result)
             ? tl_context_lose(lane->context, result, tl_driver_names.mem_prefetch_v1)
             : TL_OK;
}

tl_status tl_prefetch_issue(const tl_run *run, const tl_command *command, tl_lane *lane,
                            tl_queue_counters *counters) {
  const tl_program *program = run->program;
  const tl_access *access = &program->accesses[command->first_access];
  uint64_t offset = 0;
  tl_buffer *buffer = tl_run_buffer(run, command, 0, &offset);
  const bool to_host = command->prefetch_target == TL_PREFETCH_TO_HOST;
  (to_host ? tl_residency_forget : tl_residency_add)(buffer, offset, access->region.width);
  return hint(buffer, tl_run_address(run, command, 0), access->region.width, to_host, lane,
              counters);
}

// Hints that are not yet given, none of which touches another.
typedef struct wishes {
  tl_lane *lane;
  tl_queue_counters *counters;
  size_t count;
  struct wish {
    const tl_buffer *buffer;
    uint64_t slab;  // 0 if it joins no other.
    uint64_t begin, end;
  } items[MOST_WISHES];
} wishes;

static tl_status grant(wishes *all) {
  for (; all->count > 0; --all->count) {
    const struct wish *last = &all->items[all->count - 1];
    TL_TRY(
        hint(last->buffer, last->begin, last->end - last->begin, false, all->lane, all->counters));
  }
  return TL_OK;
}

static bool can_join(const struct wish *a, const struct wish *b) {
  return a->slab && a->slab == b->slab && a->begin <= b->end + NEAR && b->begin <= a->end + NEAR;
}

static tl_status wish_for(wishes *all, struct wish wanted) {
  for (size_t i = all->count; i-- > 0;) {
    if (can_join(&all->items[i], &wanted)) {
      wanted.begin = tl_min(wanted.begin, all->items[i].begin);
      wanted.end = tl_max(wanted.end, all->items[i].end);
      all->items[i] = all->items[--all->count];
    }
  }
  TL_TRY(all->count == MOST_WISHES ? grant(all) : TL_OK);
  all->items[all->count++] = wanted;
  return TL_OK;
}

static tl_status wish_for_operand(wishes *all, const tl_run *run, const tl_command *command,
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
  // The run keeps a buffer's block, and a temporary has none.
  const bool joins = (buffer->traits & (TL_TRAIT_MANAGED | TL_TRAIT_IMPORTED)) == TL_TRAIT_MANAGED;
  const uint64_t slab = joins && buffer->block ? buffer->block->slab : 0;
  uint64_t graph_ranges =
      tl_residency_claim(buffer, first, tl_region_last(region) + 1 - region->offset);
  while (graph_ranges) {
    uint64_t offset = 0;
    uint64_t size = 0;
    tl_residency_next_run(buffer, &graph_ranges, &offset, &size);
    TL_TRY(wish_for(all, (struct wish){buffer, slab, start + offset, start + offset + size}));
  }
  return TL_OK;
}

tl_status tl_prefetch_operands(const tl_run *run, const tl_step *step, tl_lane *lane,
                               tl_queue_counters *counters) {
  wishes all = {.lane = lane, .counters = counters};
  for (uint32_t i = 0; i < step->count; ++i) {
    const tl_command *command = tl_program_command(run->program, step, i);
    for (uint32_t operand = 0; operand < command->access_count; ++operand) {
      TL_TRY(wish_for_operand(&all, run, command, operand));
    }
  }
  return grant(&all);
}
