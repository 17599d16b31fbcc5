// Checks and records the commands on plain byte ranges, and the delay.
#include <inttypes.h>

#include "scheduler/list.h"

#define LONGEST_DELAY_NS UINT64_C(10000000000)

static tl_operand bytes(const char *name, tl_buffer *buffer, uint64_t offset, uint64_t size,
                        bool write) {
  return (tl_operand){name, buffer, {offset, size, 1, size, 1, 0}, write, size == 0};
}

static tl_status check(const char *command, tl_operand *operand) {
  return tl_operand_resolve(command, operand, operand->region.width);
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
  tl_operand operand = bytes("the target", target, offset, size, true);
  TL_TRY(check("fill", &operand));
  tl_command command = {.kind = TL_COMMAND_FILL};
  for (size_t i = 0; i < sizeof command.pattern; ++i) {
    command.pattern |= (uint32_t)((const uint8_t *)pattern)[i % pattern_size] << 8 * i;
  }
  return record(list, "fill", &command, &operand, 1);
}

tl_status tl_list_copy(tl_list *list, tl_buffer *target, uint64_t target_offset, tl_buffer *source,
                       uint64_t source_offset, uint64_t size) {
  TL_REQUIRE(list);
  tl_operand operands[] = {bytes("the target", target, target_offset, size, true),
                           bytes("the source", source, source_offset, size, false)};
  TL_TRY(check("copy", &operands[0]));
  TL_TRY(check("copy", &operands[1]));
  if (size && operands[0].buffer == operands[1].buffer &&
      tl_regions_overlap(&operands[0].region, &operands[1].region)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "copy: the %" PRIu64 " bytes at offsets %" PRIu64 " and %" PRIu64 " overlap",
                   size, target_offset, source_offset);
  }
  return record(list, "copy", &(tl_command){.kind = TL_COMMAND_COPY}, operands, 2);
}

static tl_status check_host(const char *command, tl_operand *operand, const void *host) {
  if (!host && !operand->unused) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: the host pointer is NULL", command);
  }
  return check(command, operand);
}

tl_status tl_list_upload(tl_list *list, tl_buffer *target, uint64_t offset, const void *source,
                         uint64_t size) {
  TL_REQUIRE(list);
  tl_operand operand = bytes("the target", target, offset, size, true);
  TL_TRY(check_host("upload", &operand, source));
  tl_staging *staging = list->device->staging;
  tl_command command = {.kind = TL_COMMAND_UPLOAD, .host = {0}};
  tl_status status = tl_snapshot_take(staging, source, size, &command.host.snapshot);
  if (status == TL_OK && (status = record(list, "upload", &command, &operand, 1)) != TL_OK) {
    tl_snapshot_give(staging, &command.host.snapshot, NULL);
  }
  return tl_return(status);
}

tl_status tl_list_upload_borrowed(tl_list *list, tl_buffer *target, uint64_t offset,
                                  const void *source, uint64_t size) {
  TL_REQUIRE(list);
  tl_operand operand = bytes("the target", target, offset, size, true);
  TL_TRY(check_host("upload", &operand, source));
  const tl_command command = {.kind = TL_COMMAND_UPLOAD, .host.borrowed = (void *)source};
  return record(list, "upload", &command, &operand, 1);
}

tl_status tl_list_download(tl_list *list, void *target, tl_buffer *source, uint64_t offset,
                           uint64_t size) {
  TL_REQUIRE(list);
  tl_operand operand = bytes("the source", source, offset, size, false);
  TL_TRY(check_host("download", &operand, target));
  const tl_command command = {.kind = TL_COMMAND_DOWNLOAD, .host.borrowed = target};
  return record(list, "download", &command, &operand, 1);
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
