// Asynchronous copies.
#include <string.h>

#include "driver/emulator/memory.h"

typedef struct copy_op {
  emu_op op;
  uint64_t to, from, size;
  bool to_pageable, from_pageable;
  char staged[];  // A pageable source, as it was at the call.
} copy_op;

static void run_copy(emu_op *op) {
  const copy_op *copy = (copy_op *)op;
  const emu_range from = tl_emu_dense(copy->from, copy->size);
  const emu_range to = tl_emu_dense(copy->to, copy->size);
  if ((copy->from_pageable || tl_emu_access(op, &from, false, false)) &&
      (copy->to_pageable || tl_emu_access(op, &to, true, false))) {
    tl_emu_unlock();
    memcpy((void *)copy->to, copy->from_pageable ? copy->staged : (void *)copy->from, copy->size);
    tl_emu_lock();
  }
}

static CUresult check_host_range(const emu_stream *stream, uint64_t address, uint64_t size,
                                 bool write, bool *out_pageable) {
  emu_range range;
  if (address == 0 || !tl_emu_strided(address, size, 1, 0, &range)) {
    return EMU_INVALID("%" PRIu64 " bytes at 0x%" PRIx64 " are not host memory", size, address);
  }
  const emu_block *block = tl_emu_block_find(&range);
  const char *problem = NULL;
  tl_emulator_finding_kind kind = TL_FINDING_MISUSE;
  if (!block || (block->is_host && block->device != stream->object.device &&
                 !(block->host_flags & CU_MEMHOSTREGISTER_PORTABLE))) {
    kind = TL_FINDING_PAGEABLE_COPY;
    problem = "are not registered for this device, so the call may block";
  } else if (!block->is_host) {
    problem = "are device memory";
  } else if (range.start < block->live.range.start || range.end > block->live.range.end) {
    kind = TL_FINDING_SPLIT_COPY;
    problem = "do not lie within one registration";
  } else if (write && (block->host_flags & CU_MEMHOSTREGISTER_READ_ONLY)) {
    problem = "are registered read-only";
  } else {
    return CUDA_SUCCESS;
  }
  const emu_text text = tl_emu_range_text(&range);
  *out_pageable = kind == TL_FINDING_PAGEABLE_COPY;
  return EMU_REFUSE(*out_pageable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, kind,
                    "on %s, the host's %s %s", stream->name, text.text, problem);
}

typedef enum direction { TO_DEVICE, TO_HOST, ON_DEVICE } direction;

static CUresult copy(direction way, uint64_t to, uint64_t from, uint64_t size, CUstream handle) {
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_work(handle, &stream));
  if (size == 0) {
    return EMU_REFUSE(CUDA_SUCCESS, TL_FINDING_ZERO_SIZE, "on %s, the size is 0", stream->name);
  }
  bool pageable = false;
  EMU_TRY(tl_emu_check_device_range(stream, way == TO_HOST ? from : to, size));
  if (way == ON_DEVICE) {
    EMU_TRY(tl_emu_check_device_range(stream, from, size));
  } else {
    EMU_TRY(check_host_range(stream, way == TO_HOST ? to : from, size, way == TO_HOST, &pageable));
  }
  if (to < from + size && from < to + size) {
    return EMU_INVALID("on %s, the %" PRIu64 " bytes at 0x%" PRIx64 " and at 0x%" PRIx64 " overlap",
                       stream->name, size, from, to);
  }
  const bool stage = pageable && way == TO_DEVICE;
  copy_op *op = tl_emu_op_create(stream, sizeof *op + (stage ? size : 0));
  if (!op) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  op->op.run = run_copy;
  op->to = to;
  op->from = from;
  op->size = size;
  op->from_pageable = stage;
  op->to_pageable = pageable && way == TO_HOST;
  if (stage) {
    memcpy(op->staged, (const void *)from, size);
  }
  tl_emu_enqueue(stream, &op->op);
  // As on a GPU, pageable memory is the caller's again when the call returns.
  return op->to_pageable ? tl_emu_synchronize(stream->object.device, &stream->issued)
                         : CUDA_SUCCESS;
}

CUresult tl_emu_memcpy_htod_async(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  EMU_CALL(memcpy_htod_async);
  return copy(TO_DEVICE, to, (uintptr_t)from, size, stream);
}

CUresult tl_emu_memcpy_dtoh_async(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  EMU_CALL(memcpy_dtoh_async);
  return copy(TO_HOST, (uintptr_t)to, from, size, stream);
}

CUresult tl_emu_memcpy_dtod_async(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  EMU_CALL(memcpy_dtod_async);
  return copy(ON_DEVICE, to, from, size, stream);
}
