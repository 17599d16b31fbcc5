// Checks and records the commands on byte ranges and rows, and the delay.
#include <inttypes.h>

#include "base/arguments.h"
#include "scheduler/record/list.h"

#define LONGEST_DELAY_NS UINT64_C(10000000000)

static tl_rows one_row(uint64_t size) { return (tl_rows){sizeof(tl_rows), size, 1, size, size}; }

// Reads the caller's shape and fills in its pitches. One with no gaps becomes a single row.
static tl_status read_rows(const char *command, const tl_rows *rows, tl_rows *out_shape) {
  TL_REQUIRE(rows);
  TL_TRY(TL_READ_STRUCT(tl_rows, source_pitch, rows, out_shape));
  const uint64_t width = out_shape->width;
  if (width == 0 || out_shape->rows <= 1) {
    *out_shape = one_row(width * out_shape->rows);
    return TL_OK;
  }
  const uint64_t target = out_shape->target_pitch ? out_shape->target_pitch : width;
  const uint64_t source = out_shape->source_pitch ? out_shape->source_pitch : width;
  if (tl_min(target, source) < width) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "%s: the %s pitch is %" PRIu64 ", but a row has %" PRIu64 " bytes", command,
                   target < width ? "target" : "source", tl_min(target, source), width);
  }
  const uint64_t pitch = tl_max(target, source);
  if (width > INT64_MAX || out_shape->rows - 1 > (INT64_MAX - width) / pitch) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "%s: %" PRIu64 " rows of %" PRIu64 " bytes at a pitch of %" PRIu64
                   " span more than 2^63 - 1 bytes",
                   command, out_shape->rows, width, pitch);
  }
  out_shape->target_pitch = target;
  out_shape->source_pitch = source;
  if (pitch == width) {
    *out_shape = one_row(width * out_shape->rows);
  }
  return TL_OK;
}

// The shape has been through read_rows(), so this cannot overflow.
static uint64_t span(const tl_rows *shape, uint64_t pitch) {
  return (shape->rows - 1) * pitch + shape->width;
}

// The side of a command that is in a buffer: its target if `write`, and otherwise its source.
static tl_status check_side(const char *command, tl_buffer *buffer, uint64_t offset,
                            const tl_rows *shape, bool write, tl_operand *out_operand) {
  const uint64_t pitch = write ? shape->target_pitch : shape->source_pitch;
  *out_operand = (tl_operand){.name = write ? "the target" : "the source",
                              .buffer = buffer,
                              .region = {offset, shape->width, shape->rows, pitch, 1, 0},
                              .write = write,
                              .unused = shape->width == 0};
  return tl_operand_resolve(command, out_operand, span(shape, pitch));
}

static tl_status check_host(const char *command, const void *host, uint64_t size) {
  if (!host && size) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: the host pointer is NULL", command);
  }
  if (size > UINTPTR_MAX - (uintptr_t)host) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: %" PRIu64 " bytes at %p pass the end of host memory",
                   command, size, host);
  }
  return TL_OK;
}

static tl_status record(tl_list *list, const char *name, const tl_command *command,
                        const tl_operand *operands, size_t count) {
  return tl_list_record(list, name, operands->unused ? NULL : command, operands, count);
}

tl_status tl_list_fill(tl_list *list, tl_buffer *target, uint64_t offset, uint64_t size,
                       const void *pattern, size_t pattern_size) {
  TL_REQUIRE(list);
  TL_REQUIRE(pattern);
  if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "fill: the pattern has %zu bytes, and must have 1, 2 or 4",
                   pattern_size);
  }
  const tl_rows shape = one_row(size);
  tl_operand operand;
  TL_TRY(check_side("fill", target, offset, &shape, true, &operand));
  tl_command command = {.kind = TL_COMMAND_FILL};
  for (size_t i = 0; i < sizeof command.pattern; ++i) {
    command.pattern |= (uint32_t)((const uint8_t *)pattern)[i % pattern_size] << 8 * i;
  }
  return record(list, "fill", &command, &operand, 1);
}

tl_status tl_list_copy_rows(tl_list *list, tl_buffer *target, uint64_t target_offset,
                            tl_buffer *source, uint64_t source_offset, const tl_rows *rows) {
  TL_REQUIRE(list);
  tl_rows shape;
  tl_operand operands[2];
  TL_TRY(read_rows("copy", rows, &shape));
  TL_TRY(check_side("copy", target, target_offset, &shape, true, &operands[0]));
  TL_TRY(check_side("copy", source, source_offset, &shape, false, &operands[1]));
  if (shape.width && operands[0].buffer == operands[1].buffer &&
      tl_regions_overlap(&operands[0].region, &operands[1].region)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "copy: the %" PRIu64 " bytes at offsets %" PRIu64 " and %" PRIu64 " overlap",
                   shape.width * shape.rows, target_offset, source_offset);
  }
  return record(list, "copy", &(tl_command){.kind = TL_COMMAND_COPY}, operands, 2);
}

tl_status tl_list_upload_rows(tl_list *list, tl_buffer *target, uint64_t offset, const void *source,
                              const tl_rows *rows) {
  TL_REQUIRE(list);
  tl_rows shape;
  tl_operand operand;
  TL_TRY(read_rows("upload", rows, &shape));
  TL_TRY(check_side("upload", target, offset, &shape, true, &operand));
  TL_TRY(check_host("upload", source, span(&shape, shape.source_pitch)));
  tl_staging *staging = list->device->staging;
  tl_command command = {.kind = TL_COMMAND_UPLOAD, .host = {0}};
  tl_status status =
      tl_host_copy_create(staging, source, (tl_spacing){shape.width, shape.source_pitch},
                          shape.width * shape.rows, &command.host.host_copy);
  if (status == TL_OK && (status = record(list, "upload", &command, &operand, 1)) != TL_OK) {
    tl_host_copy_free(staging, &command.host.host_copy, NULL);
  }
  return tl_return(status);
}

static tl_status record_borrowed(tl_list *list, bool upload, tl_buffer *buffer, uint64_t offset,
                                 void *host, const tl_rows *rows) {
  TL_REQUIRE(list);
  const char *name = upload ? "upload" : "download";
  tl_rows shape;
  tl_operand operand;
  TL_TRY(read_rows(name, rows, &shape));
  TL_TRY(check_side(name, buffer, offset, &shape, upload, &operand));
  const uint64_t pitch = upload ? shape.source_pitch : shape.target_pitch;
  TL_TRY(check_host(name, host, span(&shape, pitch)));
  const tl_command command = {.kind = upload ? TL_COMMAND_UPLOAD : TL_COMMAND_DOWNLOAD,
                              .host = {.borrowed = host, .pitch = pitch}};
  return record(list, name, &command, &operand, 1);
}

tl_status tl_list_upload_rows_borrowed(tl_list *list, tl_buffer *target, uint64_t offset,
                                       const void *source, const tl_rows *rows) {
  return record_borrowed(list, true, target, offset, (void *)source, rows);
}

tl_status tl_list_download_rows(tl_list *list, void *target, tl_buffer *source, uint64_t offset,
                                const tl_rows *rows) {
  return record_borrowed(list, false, source, offset, target, rows);
}

tl_status tl_list_copy(tl_list *list, tl_buffer *target, uint64_t target_offset, tl_buffer *source,
                       uint64_t source_offset, uint64_t size) {
  const tl_rows row = one_row(size);
  return tl_list_copy_rows(list, target, target_offset, source, source_offset, &row);
}

tl_status tl_list_upload(tl_list *list, tl_buffer *target, uint64_t offset, const void *source,
                         uint64_t size) {
  const tl_rows row = one_row(size);
  return tl_list_upload_rows(list, target, offset, source, &row);
}

tl_status tl_list_upload_borrowed(tl_list *list, tl_buffer *target, uint64_t offset,
                                  const void *source, uint64_t size) {
  const tl_rows row = one_row(size);
  return tl_list_upload_rows_borrowed(list, target, offset, source, &row);
}

tl_status tl_list_download(tl_list *list, void *target, tl_buffer *source, uint64_t offset,
                           uint64_t size) {
  const tl_rows row = one_row(size);
  return tl_list_download_rows(list, target, source, offset, &row);
}

tl_status tl_list_delay(tl_list *list, uint64_t duration_ns) {
  TL_REQUIRE(list);
  if (duration_ns > LONGEST_DELAY_NS) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "delay: %" PRIu64 " ns is more than 10 seconds",
                   duration_ns);
  }
  const tl_command command = {.kind = TL_COMMAND_DELAY, .duration_ns = duration_ns};
  return tl_list_record(list, "delay", duration_ns ? &command : NULL, NULL, 0);
}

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
