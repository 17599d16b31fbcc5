// What the driver knows about a pointer, and the hints that move managed memory.
#include "driver/emulator/memory.h"

static emu_block *block_at(uint64_t address) {
  emu_range byte;
  return tl_emu_strided(address, 1, 1, 0, &byte) ? tl_emu_block_find(&byte) : NULL;
}

CUresult tl_emu_mem_host_get_device_pointer(CUdeviceptr *out_address, void *memory,
                                            unsigned flags) {
  EMU_CALL(mem_host_get_device_pointer);
  EMU_REQUIRE(out_address);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  const emu_block *block = block_at((uintptr_t)memory);
  if (flags != 0 || !block || !block->is_host) {
    return EMU_INVALID("%p is not pinned memory, or the flags 0x%x are not 0", memory, flags);
  }
  *out_address = (uintptr_t)memory;
  return CUDA_SUCCESS;
}

static CUDA_POINTER_ATTRIBUTE_ACCESS_FLAGS access_to(const emu_block *block, bool accessible) {
  if (!accessible) {
    return CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
  }
  return block->host_flags & CU_MEMHOSTREGISTER_READ_ONLY
             ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ
             : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
}

// An unknown pointer has null values, and is not an error. In a reservation, the range is the whole
// reservation, however little of it is mapped.
static CUresult read_attribute(uint64_t address, CUpointer_attribute attribute, void *out) {
  const emu_block *block = block_at(address);
  bool accessible = block != NULL;
  emu_range mapping = block ? block->live.range : (emu_range){0};
  if (block && block->is_reservation) {
    mapping = tl_emu_mapping_at(address, &accessible);
  }
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MAPPED:
      *(bool *)out = mapping.width != 0;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      *(CUdeviceptr *)out = mapping.start;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      *(size_t *)out = mapping.width;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      *(unsigned *)out = access_to(block, accessible);
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      *(unsigned *)out = block && block->is_managed;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)out = !block ? 0 : block->is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)out = block ? (int)block->device->ordinal : CU_DEVICE_INVALID;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      *(CUdeviceptr *)out = block ? block->live.range.start : 0;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      *(size_t *)out = block ? block->live.range.width : 0;
      return CUDA_SUCCESS;
    default:
      return EMU_INVALID("the attribute %d is not supported", (int)attribute);
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's signature.
CUresult tl_emu_pointer_get_attributes(unsigned count, CUpointer_attribute *attributes,
                                       void **out_values, CUdeviceptr address) {
  EMU_CALL(pointer_get_attributes);
  EMU_REQUIRE(attributes);
  EMU_REQUIRE(out_values);
  for (unsigned i = 0; i < count; i++) {
    EMU_TRY(read_attribute(address, attributes[i], out_values[i]));
  }
  return CUDA_SUCCESS;
}

bool tl_emu_has_prefetch(int version) {
  const emu_settings *settings = &tl_emu.settings;
  if (version == 1) {
    return settings->prefetch != TL_EMULATOR_PREFETCH_V2_ONLY;
  }
  return settings->prefetch == TL_EMULATOR_PREFETCH_V2_ONLY ||
         (settings->prefetch != TL_EMULATOR_PREFETCH_V1_ONLY &&
          settings->profile->driver_version >= 12020);
}

// Memory has one home here, so a hint that is right has nothing left to do.
static CUresult prefetch(int version, uint64_t address, uint64_t size, CUdevice target,
                         CUstream handle) {
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_work(handle, &stream));
  if (!tl_emu_has_prefetch(version)) {
    return EMU_INVALID("this driver does not have version %d", version);
  }
  if (target != CU_DEVICE_CPU && (uint32_t)target >= tl_emu.device_count) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_DEVICE, TL_FINDING_MISUSE, "%d is no device", target);
  }
  if (!stream->object.device->model->concurrent_managed_access ||
      (target != CU_DEVICE_CPU && !tl_emu.devices[target].model->concurrent_managed_access)) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_DEVICE, TL_FINDING_MISUSE,
                      "on %s, the device has no concurrent managed access", stream->name);
  }
  if (size == 0) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_ZERO_SIZE, "the size is 0");
  }
  EMU_TRY(tl_emu_check_device_range(stream, address, size));
  if (!block_at(address)->is_managed) {
    return EMU_INVALID("on %s, 0x%" PRIx64 " is not managed memory", stream->name, address);
  }
  if (tl_emu.settings.prefetch == TL_EMULATOR_PREFETCH_REFUSED) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  tl_emulator_ledger *ledger = &stream->object.device->ledger;
  *(target == CU_DEVICE_CPU ? &ledger->prefetched_to_host_bytes : &ledger->prefetched_bytes) +=
      size;
  return CUDA_SUCCESS;
}

CUresult tl_emu_mem_prefetch_v1(CUdeviceptr address, size_t size, CUdevice target,
                                CUstream stream) {
  EMU_CALL(mem_prefetch_v1);
  return prefetch(1, address, size, target, stream);
}

CUresult tl_emu_mem_prefetch_v2(CUdeviceptr address, size_t size, CUmemLocation location,
                                unsigned flags, CUstream stream) {
  EMU_CALL(mem_prefetch_v1);  // One name has one counter, and one fault.
  const bool to_host = location.type == CU_MEM_LOCATION_TYPE_HOST;
  if (flags != 0 || (!to_host && location.type != CU_MEM_LOCATION_TYPE_DEVICE)) {
    return EMU_INVALID("the location type %d or the flags 0x%x are not supported",
                       (int)location.type, flags);
  }
  return prefetch(2, address, size, to_host ? CU_DEVICE_CPU : location.id, stream);
}
