// A device's address space, and the calls that allocate and register outside stream order.
#include "driver/emulator/memory.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

// A multiple of every page size.
#define PAGE (64 * TL_KIB)

#define MAX_PROBES 64

static bool map_arena(emu_device *device) {
  // Room to spare, so that it is memory that runs out and not addresses.
  uint64_t size = tl_round_up(device->memory_bytes * 2, PAGE) + 1024 * TL_MIB;
  // Under a limit on the process's addresses, most of them are left to the program.
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) == 0) {
    size = tl_min(size, limit.rlim_cur / 4 / PAGE * PAGE);
  }
  void *arena =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) {
    return false;
  }
  if (!tl_emu_extents_add(&device->unused, (uintptr_t)arena, size, 0)) {
    munmap(arena, size);
    return false;
  }
  device->arena = arena;
  device->arena_bytes = size;
  return true;
}

uint64_t tl_emu_addresses_alloc(emu_device *device, uint64_t size) {
  return device->arena || map_arena(device) ? tl_emu_extents_alloc(&device->unused, size, 0) : 0;
}

void tl_emu_addresses_free(emu_device *device, uint64_t address, uint64_t size) {
  if (size >= TL_MIB) {
    const uint64_t first = tl_round_up(address, PAGE);
    madvise((void *)first, (address + size) / PAGE * PAGE - first, MADV_DONTNEED);
  }
  (void)tl_emu_extents_add(&device->unused, address, size, 0);  // At worst they stay unused.
}

bool tl_emu_can_reserve(const emu_device *device, uint64_t size) {
  return size <= device->memory_bytes - device->ledger.reserved_bytes;
}

void tl_emu_reserve(emu_device *device, uint64_t size) {
  tl_emulator_ledger *ledger = &device->ledger;
  ledger->reserved_bytes += size;
  ledger->peak_reserved_bytes = tl_max(ledger->peak_reserved_bytes, ledger->reserved_bytes);
}

// Unmaps a block that the host has freed, and takes back its memory.
static void reclaim(emu_block *block, const emu_timestamp *timestamp) {
  if (block->is_reservation) {
    munmap((void *)block->live.range.start, block->live.range.width);
  } else if (block->pool) {
    tl_emu_pool_free_block(block, (emu_epoch){0});
  } else if (!block->is_host || block->is_host_alloc) {
    const uint64_t size = tl_emu_padded_size(block->live.range.width);
    block->device->ledger.reserved_bytes -= block->is_host || block->is_managed ? 0 : size;
    tl_emu_addresses_free(block->device, block->live.range.start, size);
  }
  tl_emu_block_unmap(block, timestamp, tl_emu_call_name);
}

void tl_emu_discard(emu_block *block) {
  tl_emu_block_free(block, EMU_HOST_SLOT);
  reclaim(block, NULL);
}

// The driver happens to wait for the device here, but does not promise to. So the free is judged
// by what the host had seen when it made the call.
static CUresult free_from_host(emu_block *block) {
  emu_device *device = block->device;
  emu_timestamp timestamp = tl_emu_timestamp_copy(&tl_emu.host);
  tl_emu_block_free(block, EMU_HOST_SLOT);
  if (block->pool) {
    tl_emu_await(block->allocated);
  } else {
    tl_emu_await_device(device);
  }
  reclaim(block, device->lost ? NULL : &timestamp);
  tl_emu_timestamp_release(&timestamp);
  return device->lost;
}

static CUresult find_to_free(emu_device *device, uint64_t address, bool is_host,
                             emu_block **out_block) {
  const emu_range byte = tl_emu_dense(address, 1);
  emu_block *block = tl_emu_block_find(&byte);
  if (block && block->is_host == is_host && !block->is_reservation &&
      block->live.range.start == address) {
    *out_block = block;
    const bool portable = block->host_flags & CU_MEMHOSTREGISTER_PORTABLE;
    return portable ? CUDA_SUCCESS : tl_emu_need_context_of(block->device);
  }
  // On a lost device a free both works and fails, and the caller may well try again.
  EMU_TRY(device->lost);
  return EMU_REFUSE(is_host ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE,
                    TL_FINDING_BAD_FREE, "0x%" PRIx64 " is not the start of a live %s", address,
                    is_host ? "registration" : "allocation");
}

CUresult tl_emu_block_to_free(emu_device *device, uint64_t address, emu_block **out_block) {
  return find_to_free(device, address, false, out_block);
}

bool tl_emu_check_free_is_after_alloc(const emu_block *block, const emu_timestamp *timestamp) {
  if (tl_emu_is_after(timestamp, block->allocated)) {
    return true;
  }
  const emu_text freed = tl_emu_range_text(&block->live.range);
  tl_emu_report(TL_FINDING_USE_BEFORE_ALLOC,
                "%s on %s frees %s, but is not ordered after their alloc on %s", tl_emu_call_name,
                tl_emu_slot_name(timestamp->at.slot), freed.text,
                tl_emu_slot_name(block->allocated.slot));
  return false;
}

CUresult tl_emu_mem_get_info(size_t *out_free, size_t *out_total) {
  EMU_CALL(mem_get_info);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  tl_emu_pools_reclaim(device, false);
  if (out_free) {
    *out_free = device->memory_bytes - device->ledger.reserved_bytes;
  }
  if (out_total) {
    *out_total = device->memory_bytes;
  }
  return CUDA_SUCCESS;
}

// A mapped block of new addresses. NULL if there are none.
static emu_block *allocate(emu_device *device, uint64_t size, bool is_host) {
  const uint64_t address =
      size <= INT64_MAX ? tl_emu_addresses_alloc(device, tl_emu_padded_size(size)) : 0;
  emu_block *block =
      address ? tl_emu_block_create(device, address, size, is_host ? EMU_ON_HOST : EMU_ON_DEVICE)
              : NULL;
  if (block) {
    tl_emu_block_map(block);
  } else if (address) {
    tl_emu_addresses_free(device, address, tl_emu_padded_size(size));
  }
  return block;
}

static CUresult begin_alloc(size_t size, emu_device **out_device) {
  EMU_TRY(tl_emu_need_working_context(out_device));
  return size ? CUDA_SUCCESS
              : EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_ZERO_SIZE, "the size is 0");
}

CUresult tl_emu_mem_alloc(CUdeviceptr *out_address, size_t size) {
  EMU_CALL(mem_alloc);
  EMU_REQUIRE(out_address);
  emu_device *device = NULL;
  EMU_TRY(begin_alloc(size, &device));
  tl_emu_pools_reclaim(device, false);
  if (size > device->memory_bytes || !tl_emu_can_reserve(device, tl_emu_padded_size(size))) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const emu_block *block = allocate(device, size, false);
  if (!block) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_emu_reserve(device, tl_emu_padded_size(size));
  *out_address = block->live.range.start;
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_alloc_managed(CUdeviceptr *out_address, size_t size, unsigned flags) {
  EMU_CALL(mem_alloc_managed);
  EMU_REQUIRE(out_address);
  emu_device *device = NULL;
  EMU_TRY(begin_alloc(size, &device));
  if (flags != CU_MEM_ATTACH_GLOBAL) {
    return EMU_INVALID("the flags 0x%x are not supported", flags);
  }
  // The host's accesses are not seen, so this is the only place to say so.
  if (!device->model->concurrent_managed_access) {
    tl_emu_report(TL_FINDING_MISUSE,
                  "%s: without concurrent managed access, the host crashes if it touches this "
                  "memory while any kernel runs",
                  tl_emu_call_name);
  }
  emu_block *block = allocate(device, size, false);
  if (!block) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  block->is_managed = true;
  *out_address = block->live.range.start;
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_host_alloc(void **out_memory, size_t size, unsigned flags) {
  EMU_CALL(mem_host_alloc);
  EMU_REQUIRE(out_memory);
  emu_device *device = NULL;
  EMU_TRY(begin_alloc(size, &device));
  if (flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) {
    return EMU_INVALID("the flags 0x%x are not supported", flags);
  }
  emu_block *block = allocate(device, size, true);
  if (!block) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  block->is_host_alloc = true;
  block->host_flags = flags & CU_MEMHOSTALLOC_PORTABLE ? CU_MEMHOSTREGISTER_PORTABLE : 0;
  *out_memory = (void *)block->live.range.start;
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_free(CUdeviceptr address) {
  EMU_CALL(mem_free);
  emu_device *device = NULL;
  emu_block *block = NULL;
  EMU_TRY(tl_emu_need_context(&device));
  EMU_TRY(find_to_free(device, address, false, &block));
  tl_emu_check_free_is_after_alloc(block, &tl_emu.host);
  return free_from_host(block);
}

// Whether the process may write, or only read, the page at `address`. A futex call answers with an
// error where a plain access would crash, and adding 0 atomically disturbs no other thread.
static bool has_access(uint64_t address, bool write) {
  uint32_t unused = 0;
  const uint64_t word = address & ~(uint64_t)3;
  const long result = write ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                                      FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 1))
                            : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &unused, 0);
  return result >= 0 || errno != EFAULT;
}

// A probe makes its page resident, so a large range is sampled: evenly, and at both ends.
static bool can_pin(const emu_range *range, bool write) {
  const uint64_t stride = tl_max(4 * TL_KIB, range->width / MAX_PROBES);
  for (uint64_t offset = 0; offset < range->width; offset += stride) {
    if (!has_access(range->start + offset, write)) {
      return false;
    }
  }
  return has_access(range->end - 1, write);
}

CUresult tl_emu_mem_host_register(void *memory, size_t size, unsigned flags) {
  EMU_CALL(mem_host_register);
  EMU_REQUIRE(memory);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  if (size == 0) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_ZERO_SIZE, "the size is 0");
  }
  emu_range range;
  if (!tl_emu_strided((uintptr_t)memory, size, 1, 0, &range)) {
    return EMU_INVALID("%zu bytes at %p pass the end of the address space", size, memory);
  }
  if (flags & ~(unsigned)(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                          CU_MEMHOSTREGISTER_READ_ONLY)) {
    return EMU_INVALID("the flags 0x%x are not supported", flags);
  }
  if ((flags & CU_MEMHOSTREGISTER_READ_ONLY) && !device->model->read_only_registration) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  // Not a finding: asking is how a program learns that someone else has pinned the memory.
  if (tl_emu_block_is_mapped(&range)) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  // Nor is this: the driver is the only one who can tell.
  if (!can_pin(&range, !(flags & CU_MEMHOSTREGISTER_READ_ONLY))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  emu_block *block = tl_emu_block_create(device, range.start, size, EMU_ON_HOST);
  if (!block) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  block->host_flags = flags;
  tl_emu_block_map(block);
  return CUDA_SUCCESS;
}

static CUresult unpin(void *memory, bool is_host_alloc) {
  emu_device *device = NULL;
  emu_block *block = NULL;
  EMU_TRY(tl_emu_need_context(&device));
  EMU_TRY(find_to_free(device, (uintptr_t)memory, true, &block));
  if (block->is_host_alloc != is_host_alloc) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_BAD_FREE, "%p came from %s", memory,
                      block->is_host_alloc ? "cuMemHostAlloc" : "cuMemHostRegister");
  }
  return free_from_host(block);
}

CUresult tl_emu_mem_host_unregister(void *memory) {
  EMU_CALL(mem_host_unregister);
  return unpin(memory, false);
}

CUresult tl_emu_mem_free_host(void *memory) {
  EMU_CALL(mem_free_host);
  return unpin(memory, true);
}

void tl_emu_memory_close(emu_device *device) { tl_emu_blocks_sweep(device, tl_emu_discard); }

void tl_emu_memory_reset(void) {
  for (emu_device *device = tl_emu.devices; device < tl_emu.devices + tl_emu.device_count;
       device++) {
    tl_emu_extents_clear(&device->unused);
    if (device->arena) {
      munmap(device->arena, device->arena_bytes);
    }
  }
  tl_emu_blocks_reset();
}
