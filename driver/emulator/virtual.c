// Virtual memory: reservations, physical allocations, and the mappings between them.
//
// Physical memory is a range of one sparse file, so two mappings of it really share their bytes.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver/emulator/asked.h"
#include "driver/emulator/handles.h"
#include "driver/emulator/memory.h"

#define GRANULARITY (2 * TL_MIB)
#define MAX_RESERVATION ((uint64_t)1 << 46)

// It lasts until its handle has been released and its last mapping has gone.
typedef struct physical {
  emu_object object;
  uint64_t offset, size;  // In the file.
  bool released;
  tl_dlist mappings;
  uint8_t poisoned[];
} physical;

typedef struct mapping {
  emu_node node;
  tl_dlist link;
  physical *memory;
  uint64_t access_serial;  // UINT64_MAX until it is accessible.
} mapping;

static emu_node *mappings;
static int file = -1;  // Open while there is any physical memory.
static uint64_t file_bytes, file_users;

static CUresult check_pages(uint64_t address, uint64_t size) {
  if (size == 0) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_ZERO_SIZE, "the size is 0");
  }
  if ((address | size) % GRANULARITY || size > UINT64_MAX - address) {
    return EMU_INVALID("%" PRIu64 " bytes at 0x%" PRIx64 " are not whole pages of 2 MiB", size,
                       address);
  }
  return CUDA_SUCCESS;
}

static CUresult check_location(const CUmemLocation *location, emu_device **out_device) {
  EMU_TRY(tl_emu_need_working_context(out_device));
  if (!(*out_device)->model->virtual_memory) {
    return EMU_REFUSE(CUDA_ERROR_NOT_SUPPORTED, TL_FINDING_MISUSE,
                      "the device has no virtual memory");
  }
  if (location && (location->type != CU_MEM_LOCATION_TYPE_DEVICE ||
                   location->id != (int)(*out_device)->ordinal)) {
    return EMU_INVALID("only the current device is supported as a location");
  }
  return CUDA_SUCCESS;
}

// Reserved addresses stay writable, so that a faulty program gets a finding and not a crash.
static void *map_anonymous(uint64_t address, uint64_t size) {
  return mmap((void *)address, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
}

CUresult tl_emu_mem_granularity(size_t *out_bytes, const CUmemAllocationProp *properties,
                                CUmemAllocationGranularity_flags which) {
  EMU_CALL(mem_granularity);
  EMU_REQUIRE(out_bytes);
  EMU_REQUIRE(properties);
  (void)which;
  EMU_TRY(check_location(&properties->location, &(emu_device *){NULL}));
  *out_bytes = GRANULARITY;
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_address_reserve(CUdeviceptr *out_address, size_t size, size_t alignment,
                                    CUdeviceptr hint, unsigned long long flags) {
  EMU_CALL(mem_address_reserve);
  EMU_REQUIRE(out_address);
  emu_device *device = NULL;
  EMU_TRY(check_location(NULL, &device));
  EMU_TRY(check_pages(hint, size));
  if (flags || (alignment & (alignment - 1))) {
    return EMU_INVALID("the flags must be 0, and the alignment a power of two");
  }
  alignment = tl_max(alignment, GRANULARITY);
  char *raw =
      tl_max(size, alignment) <= MAX_RESERVATION ? map_anonymous(0, size + alignment) : MAP_FAILED;
  if (raw == MAP_FAILED) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  // The system maps downwards, so the highest place lets reservations touch, as the driver's do.
  const uint64_t skipped = alignment - (uintptr_t)raw % alignment;
  munmap(raw, skipped);
  munmap(raw + skipped + size, alignment - skipped);
  emu_block *block = tl_emu_block_create(device, (uintptr_t)raw + skipped, size, EMU_UNBACKED);
  if (!block) {
    munmap(raw + skipped, size);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_emu_block_map(block);
  *out_address = block->live.range.start;
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_address_free(CUdeviceptr address, size_t size) {
  EMU_CALL(mem_address_free);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_context(&device));
  EMU_TRY(check_pages(address, size));
  const emu_range range = tl_emu_dense(address, size);
  emu_block *block = tl_emu_block_find(&range);
  if (!block || !block->is_reservation || block->live.range.start != address ||
      block->live.range.width != size) {
    EMU_TRY(device->lost);
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_BAD_FREE, "%s are not one reservation",
                      tl_emu_range_text(&range).text);
  }
  if (tl_emu_tree_find(mappings, &range, 0)) {
    return EMU_INVALID("%s still have a mapping", tl_emu_range_text(&range).text);
  }
  tl_emu_discard(block);
  return device->lost;
}

static void leave_file(void) {
  if (--file_users == 0) {
    close(file);
    file = -1;
    file_bytes = 0;
  }
}

static void end_if_unused(physical *memory) {
  if (memory->released && tl_dlist_empty(&memory->mappings)) {
    (void)fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)memory->offset,
                    (off_t)memory->size);
    memory->object.device->ledger.reserved_bytes -= memory->size;
    free(memory);
    leave_file();
  }
}

CUresult tl_emu_mem_create(CUmemGenericAllocationHandle *out_handle, size_t size,
                           const CUmemAllocationProp *properties, unsigned long long flags) {
  EMU_CALL(mem_create);
  EMU_REQUIRE(out_handle);
  EMU_REQUIRE(properties);
  emu_device *device = NULL;
  EMU_TRY(check_location(&properties->location, &device));
  EMU_TRY(check_pages(0, size));
  if (flags || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return EMU_INVALID("the flags must be 0, and the type pinned");
  }
  tl_emu_pools_reclaim(device, false);
  if (!tl_emu_can_reserve(device, size) ||
      (file < 0 && (file = memfd_create("tideline-emulator", MFD_CLOEXEC)) < 0)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  ++file_users;
  physical *memory = calloc(1, sizeof *memory + tl_emu_poison_bytes(size));
  if (!memory || ftruncate(file, (off_t)(file_bytes + size)) != 0 ||
      tl_emu_handle_open(&memory->object, EMU_PHYSICAL, device) != CUDA_SUCCESS) {
    free(memory);
    leave_file();
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  memory->offset = file_bytes;
  memory->size = size;
  file_bytes += size;
  tl_dlist_init(&memory->mappings);
  tl_emu_reserve(device, size);
  *out_handle = (uintptr_t)memory->object.handle;
  return CUDA_SUCCESS;
}

static void release(void *object) {
  physical *memory = object;
  tl_emu_handle_close(&memory->object);
  memory->released = true;
  end_if_unused(memory);
}

CUresult tl_emu_mem_release(CUmemGenericAllocationHandle handle) {
  EMU_CALL(mem_release);
  EMU_RESOLVE(physical, memory, (void *)handle, EMU_PHYSICAL);
  const emu_device *device = memory->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  release(memory);
  return device->lost;
}

static bool is_in_one_reservation(const emu_range *range) {
  const emu_block *block = tl_emu_block_find(range);
  return block && block->is_reservation && range->start >= block->live.range.start &&
         range->end <= block->live.range.end;
}

CUresult tl_emu_mem_map(CUdeviceptr address, size_t size, size_t offset,
                        CUmemGenericAllocationHandle handle, unsigned long long flags) {
  EMU_CALL(mem_map);
  emu_device *device = NULL;
  EMU_TRY(check_location(NULL, &device));
  EMU_TRY(check_pages(address, size));
  EMU_RESOLVE(physical, memory, (void *)handle, EMU_PHYSICAL);
  EMU_TRY(tl_emu_need_context_of(memory->object.device));
  const emu_range range = tl_emu_dense(address, size);
  const char *problem = flags || offset || size != memory->size
                            ? "must take one whole allocation, with no flags"
                        : !is_in_one_reservation(&range)        ? "are not within one reservation"
                        : tl_emu_tree_find(mappings, &range, 0) ? "are already mapped"
                                                                : NULL;
  if (problem) {
    return EMU_INVALID("%s %s", tl_emu_range_text(&range).text, problem);
  }
  mapping *made = malloc(sizeof *made);
  if (!made || mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                    (off_t)memory->offset) == MAP_FAILED) {
    free(made);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *made = (mapping){.node.range = range, .memory = memory, .access_serial = UINT64_MAX};
  tl_emu_tree_insert(&mappings, &made->node);
  tl_dlist_append(&memory->mappings, &made->link);
  ++device->ledger.mappings;
  return CUDA_SUCCESS;
}

static mapping *mapping_at(uint64_t address) {
  return (mapping *)tl_emu_tree_at(mappings, address);
}

emu_range tl_emu_mapping_at(uint64_t address, bool *out_accessible) {
  const mapping *found = mapping_at(address);
  *out_accessible = found && found->access_serial != UINT64_MAX;
  return found ? found->node.range : (emu_range){0};
}

static bool is_whole_mappings(uint64_t address, uint64_t end) {
  for (const mapping *next = NULL;
       address < end && (next = mapping_at(address)) && next->node.range.start == address;) {
    address = next->node.range.end;
  }
  return address == end;
}

CUresult tl_emu_mem_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                               size_t count) {
  EMU_CALL(mem_set_access);
  EMU_REQUIRE(access);
  EMU_TRY(check_location(&access->location, &(emu_device *){NULL}));
  EMU_TRY(check_pages(address, size));
  if (count != 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    return EMU_INVALID("only read and write access for one device is supported");
  }
  const emu_range range = tl_emu_dense(address, size);
  if (!is_whole_mappings(address, range.end) || !is_in_one_reservation(&range)) {
    return EMU_INVALID("%s are not whole mappings of one reservation",
                       tl_emu_range_text(&range).text);
  }
  ++tl_emu.serial;
  for (uint64_t at = address; at < address + size; at = mapping_at(at)->node.range.end) {
    mapping_at(at)->access_serial = tl_min(mapping_at(at)->access_serial, tl_emu.serial);
  }
  return CUDA_SUCCESS;
}

static void unmap(mapping *old) {
  physical *memory = old->memory;
  tl_emu_history_forget(&old->node.range);
  tl_emu_buffers_forget(&old->node.range);
  (void)map_anonymous(old->node.range.start, old->node.range.width);
  tl_emu_tree_remove(&mappings, &old->node);
  tl_dlist_remove(&old->link);
  free(old);
  --memory->object.device->ledger.mappings;
  end_if_unused(memory);
}

// Work that has run is judged here, and work that has not will find no mapping.
CUresult tl_emu_mem_unmap(CUdeviceptr address, size_t size) {
  EMU_CALL(mem_unmap);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_context(&device));
  EMU_TRY(check_pages(address, size));
  const emu_range range = tl_emu_dense(address, size);
  if (!is_whole_mappings(address, range.end)) {
    EMU_TRY(device->lost);
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_BAD_FREE, "%s are not whole mappings",
                      tl_emu_range_text(&range).text);
  }
  if (!device->lost) {
    tl_emu_history_check(&(emu_access){&tl_emu.host, tl_emu_call_name, range, true, NULL}, true);
  }
  for (emu_node *node = NULL; (node = tl_emu_tree_find(mappings, &range, 0));) {
    unmap((mapping *)node);
  }
  return device->lost;
}

bool tl_emu_virtual_check(const char *what, uint32_t slot, uint64_t serial,
                          const emu_range *range) {
  for (uint64_t at = range->start / GRANULARITY * GRANULARITY; at < range->end; at += GRANULARITY) {
    const mapping *found = mapping_at(at);
    const emu_range page = tl_emu_dense(at, GRANULARITY);
    uint64_t byte = 0;
    if ((found && found->access_serial < serial) || !tl_emu_overlap(range, &page, &byte)) {
      continue;
    }
    if (what) {
      tl_emu_report(TL_FINDING_OUT_OF_BOUNDS, "%s on %s touches %s, but 0x%" PRIx64 " %s", what,
                    tl_emu_slot_name(slot), tl_emu_range_text(range).text, byte,
                    found ? "was not accessible when that was issued" : "is not mapped");
    }
    return false;
  }
  return true;
}

bool tl_emu_virtual_touch(const emu_access *access, bool quietly) {
  const emu_range *range = &access->range;
  bool raced = false;
  for (uint64_t at = range->start; at < range->end;) {
    const emu_range rest = tl_emu_dense(at, range->end - at);
    mapping *own = (mapping *)tl_emu_tree_find(mappings, &rest, 0);
    const emu_range *whole = &own->node.range;
    const uint64_t first = tl_max(at, whole->start);
    at = tl_min(range->end, whole->end);
    TL_DLIST_EACH(link, &own->memory->mappings) {
      const mapping *other = TL_CONTAINER(link, mapping, link);
      emu_access alias = *access;
      alias.range = tl_emu_dense(other->node.range.start + (first - whole->start), at - first);
      raced = raced || (other != own && !quietly && tl_emu_history_check(&alias, false));
    }
    tl_emu_poison(own->memory->poisoned, whole, range);
  }
  return raced;
}

void tl_emu_virtual_close(emu_device *device) {
  if (device->ledger.mappings) {
    tl_emu_report(TL_FINDING_LEAK, "device %u was released with %" PRIu64 " mappings",
                  device->ordinal, device->ledger.mappings);
  }
  for (uint64_t at = 0; device->ledger.mappings;) {
    const emu_range rest = tl_emu_dense(at, UINT64_MAX - at);
    mapping *next = (mapping *)tl_emu_tree_find(mappings, &rest, 0);
    at = next->node.range.end;
    if (next->memory->object.device == device) {
      unmap(next);
    }
  }
  tl_emu_handles_sweep(device, EMU_PHYSICAL, release);
}
