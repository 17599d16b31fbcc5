// Asynchronous copies.
#include <stdlib.h>
#include <string.h>

#include "driver/emulator/captures.h"
#include "driver/emulator/memory.h"

typedef struct side {
  uint64_t start, pitch;
} side;

typedef struct copy_op {
  emu_op op;
  emu_range to_range, from_range;
  side to, from;
  uint64_t width, rows;
  bool to_pageable, from_pageable;
  char staged[];  // A pageable source, packed, as it was at the call.
} copy_op;

static void move_rows(side to, side from, uint64_t width, uint64_t rows) {
  for (uint64_t row = 0; row < rows; row++) {
    memcpy((void *)(to.start + row * to.pitch), (const void *)(from.start + row * from.pitch),
           width);
  }
}

static void run_copy(emu_op *op) {
  const copy_op *copy = (copy_op *)op;
  if ((copy->from_pageable || tl_emu_access(op, &copy->from_range, false, false)) &&
      (copy->to_pageable || tl_emu_access(op, &copy->to_range, true, false))) {
    tl_emu_unlock();
    move_rows(copy->to, copy->from, copy->width, copy->rows);
    tl_emu_lock();
  }
}

static _Thread_local bool pageable_allowed;

void tl_emu_allow_pageable(bool allowed) { pageable_allowed = allowed; }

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
  if (*out_pageable && pageable_allowed) {
    return CUDA_SUCCESS;
  }
  return EMU_REFUSE(*out_pageable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, kind,
                    "on %s, the host's %s %s", stream->name, text.text, problem);
}

typedef enum direction { TO_DEVICE, TO_HOST, ON_DEVICE } direction;

typedef struct captured_copy {
  emu_captured_call call;
  direction way;
  side to, from;
  uint64_t width, rows;
} captured_copy;

static CUresult repeat_copy(emu_captured_call *call, CUstream stream);

static CUresult capture_copy(const emu_stream *stream, captured_copy copy, bool pageable) {
  if (pageable) {
    return EMU_REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, TL_FINDING_MISUSE,
                      "%s is being captured", stream->name);
  }
  captured_copy *node = malloc(sizeof *node);
  if (!node) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *node = copy;
  tl_emu_capture_add(stream->captured, &node->call);
  return CUDA_SUCCESS;
}

static CUresult copy_rows(direction way, side to, side from, uint64_t width, uint64_t rows,
                          CUstream handle) {
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_node(handle, &stream));
  if (width == 0 || rows == 0) {
    return EMU_REFUSE(CUDA_SUCCESS, TL_FINDING_ZERO_SIZE, "on %s, the size is 0", stream->name);
  }
  emu_range to_range;
  emu_range from_range;
  if (!tl_emu_strided(to.start, width, rows, to.pitch, &to_range) ||
      !tl_emu_strided(from.start, width, rows, from.pitch, &from_range)) {
    return EMU_INVALID("on %s, the copy passes the end of the address space", stream->name);
  }
  const emu_range *near = way == TO_HOST ? &from_range : &to_range;
  const emu_range *far = way == TO_HOST ? &to_range : &from_range;
  bool pageable = false;
  EMU_TRY(tl_emu_check_device_range(stream, near->start, near->end - near->start));
  if (way == ON_DEVICE) {
    EMU_TRY(tl_emu_check_device_range(stream, far->start, far->end - far->start));
  } else {
    EMU_TRY(check_host_range(stream, far->start, far->end - far->start, way == TO_HOST, &pageable));
  }
  uint64_t shared = 0;
  if (tl_emu_overlap(&to_range, &from_range, &shared)) {
    return EMU_INVALID("on %s, the source and the target overlap at 0x%" PRIx64, stream->name,
                       shared);
  }
  if (stream->captured) {
    return capture_copy(
        stream, (captured_copy){{.repeat = repeat_copy}, way, to, from, width, rows}, pageable);
  }
  const bool stage = pageable && way == TO_DEVICE;
  copy_op *op = tl_emu_op_create(stream, sizeof *op + (stage ? width * rows : 0));
  if (!op) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  op->op.run = run_copy;
  op->to_range = to_range;
  op->from_range = from_range;
  op->to = to;
  op->from = stage ? (side){(uintptr_t)op->staged, width} : from;
  op->width = width;
  op->rows = rows;
  op->from_pageable = stage;
  op->to_pageable = pageable && way == TO_HOST;
  if (stage) {
    move_rows(op->from, from, width, rows);
  }
  tl_emu_enqueue(stream, &op->op);
  // As on a GPU, pageable memory is the caller's again when the call returns.
  if (op->to_pageable) {
    return tl_emu_synchronize(stream->object.device, &stream->issued);
  }
  // The driver makes a copy from host memory to host memory synchronous.
  if (tl_emu_block_find(near)->is_host && (way != ON_DEVICE || tl_emu_block_find(far)->is_host)) {
    tl_emu_await(stream->issued.at);
  }
  return CUDA_SUCCESS;
}

static CUresult repeat_copy(emu_captured_call *call, CUstream stream) {
  const captured_copy *node = (captured_copy *)call;
  return copy_rows(node->way, node->to, node->from, node->width, node->rows, stream);
}

static CUresult copy(direction way, uint64_t to, uint64_t from, uint64_t size, CUstream handle) {
  return copy_rows(way, (side){to, size}, (side){from, size}, size, 1, handle);
}

CUresult tl_emu_memcpy_2d_async(const CUDA_MEMCPY2D *shape, CUstream stream) {
  EMU_CALL(memcpy_2d_async);
  EMU_REQUIRE(shape);
  const bool upload = shape->srcMemoryType == CU_MEMORYTYPE_HOST;
  if ((upload ? shape->dstMemoryType : shape->srcMemoryType) != CU_MEMORYTYPE_DEVICE ||
      (!upload && shape->dstMemoryType != CU_MEMORYTYPE_HOST)) {
    // On the device alone, the driver may refuse a pitch that it did not choose itself.
    return EMU_INVALID("only 2-D copies between the host and a device are supported");
  }
  if (tl_max(shape->srcPitch, shape->dstPitch) > EMU_MAX_PITCH ||
      shape->srcPitch < shape->srcXInBytes + shape->WidthInBytes ||
      shape->dstPitch < shape->dstXInBytes + shape->WidthInBytes) {
    return EMU_INVALID("the pitches %zu and %zu must hold a row of %zu bytes, and be at most %d",
                       shape->dstPitch, shape->srcPitch, shape->WidthInBytes, EMU_MAX_PITCH);
  }
  side to = {upload ? shape->dstDevice : (uintptr_t)shape->dstHost, shape->dstPitch};
  side from = {upload ? (uintptr_t)shape->srcHost : shape->srcDevice, shape->srcPitch};
  to.start += shape->dstY * to.pitch + shape->dstXInBytes;
  from.start += shape->srcY * from.pitch + shape->srcXInBytes;
  return copy_rows(upload ? TO_DEVICE : TO_HOST, to, from, shape->WidthInBytes, shape->Height,
                   stream);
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
