#include "bench/stress/commands.h"

#include <stdlib.h>
#include <string.h>

static tl_status record_free(tl_list *list, const stress_command *command) {
  return tl_list_free(list, command->target.buffer->handle);
}

const stress_command_kind stress_free = {record_free, NULL};

static tl_status record_fill(tl_list *list, const stress_command *command) {
  return tl_list_fill(list, command->target.buffer->handle, command->target.offset, command->size,
                      command->pattern.bytes, command->pattern.size);
}

static void apply_fill(const stress_command *command) {
  uint8_t *bytes = stress_model_at(command->target);
  const size_t size = command->size;
  size_t done = size < command->pattern.size ? size : command->pattern.size;
  memcpy(bytes, command->pattern.bytes, done);
  for (; done < size; done *= 2) {
    memcpy(bytes + done, bytes, done < size - done ? done : size - done);
  }
}

const stress_command_kind stress_fill = {record_fill, apply_fill};

static tl_status record_copy(tl_list *list, const stress_command *command) {
  return tl_list_copy(list, command->target.buffer->handle, command->target.offset,
                      command->sources[0].buffer->handle, command->sources[0].offset,
                      command->size);
}

static void apply_copy(const stress_command *command) {
  memcpy(stress_model_at(command->target), stress_model_at(command->sources[0]), command->size);
}

const stress_command_kind stress_copy = {record_copy, apply_copy};

// The source is spoiled straight after the call, which must have copied it.
static tl_status record_upload(tl_list *list, const stress_command *command) {
  uint8_t *source =
      memcpy(bench_resize(NULL, command->size, 1), command->host_source, command->size);
  const tl_status status = tl_list_upload(list, command->target.buffer->handle,
                                          command->target.offset, source, command->size);
  explicit_bzero(source, command->size);
  free(source);
  return status;
}

static tl_status record_upload_borrowed(tl_list *list, const stress_command *command) {
  return tl_list_upload_borrowed(list, command->target.buffer->handle, command->target.offset,
                                 command->host_source, command->size);
}

static void apply_upload(const stress_command *command) {
  memcpy(stress_model_at(command->target), command->host_source, command->size);
}

const stress_command_kind stress_upload = {record_upload, apply_upload};
const stress_command_kind stress_upload_borrowed = {record_upload_borrowed, apply_upload};

static tl_status record_download(tl_list *list, const stress_command *command) {
  return tl_list_download(list, command->host_target.actual, command->sources[0].buffer->handle,
                          command->sources[0].offset, command->size);
}

static void apply_download(const stress_command *command) {
  uint8_t *expected = command->host_target.expected;
  if (expected) memcpy(expected, stress_model_at(command->sources[0]), command->size);
}

const stress_command_kind stress_download = {record_download, apply_download};

static tl_status record_matmul(tl_list *list, const stress_command *command) {
  tl_matmul matmul =
      tl_matmul_make(command->matmul.type, command->matmul.m, command->matmul.n, command->matmul.k,
                     command->sources[0].buffer->handle, command->sources[1].buffer->handle,
                     command->target.buffer->handle);
  matmul.a.offset = command->sources[0].offset;
  matmul.a.layout = command->matmul.layouts[0];
  matmul.b.offset = command->sources[1].offset;
  matmul.b.layout = command->matmul.layouts[1];
  matmul.c.offset = command->target.offset;
  matmul.c.type = TL_F32;
  matmul.beta = command->matmul.accumulate ? 1.0F : 0.0F;
  return tl_list_matmul(list, &matmul);
}

// Gives an input's integers in row-major order. The caller frees them.
static uint8_t *decode(const stress_command *command, size_t input, size_t rows, size_t columns) {
  const tl_type type = command->matmul.type;
  const size_t size = stress_type_size(type);
  const bool transposed = command->matmul.layouts[input] == TL_TRANSPOSED;
  const uint8_t *stored = stress_model_at(command->sources[input]);
  uint8_t *values = bench_alloc(rows * columns, 1);
  for (size_t i = 0; i < rows * columns; ++i) {
    uint32_t bits = 0;
    memcpy(&bits, stored + size * (transposed ? i % columns * rows + i / columns : i), size);
    while (values[i] + 1 < STRESS_INTEGER_LIMIT && stress_integer_bits(type, values[i]) != bits) {
      ++values[i];
    }
  }
  return values;
}

static void apply_matmul(const stress_command *command) {
  const size_t m = command->matmul.m;
  const size_t n = command->matmul.n;
  const size_t k = command->matmul.k;
  uint8_t *a = decode(command, 0, m, k);
  uint8_t *b = decode(command, 1, k, n);
  uint8_t *c = stress_model_at(command->target);
  for (size_t i = 0; i < m * n; ++i) {
    uint32_t sum = 0;
    for (size_t step = 0; step < k; ++step) sum += a[i / n * k + step] * b[step * n + i % n];
    float value = 0;
    if (command->matmul.accumulate) memcpy(&value, c + i * sizeof(value), sizeof(value));
    value += (float)sum;
    memcpy(c + i * sizeof(value), &value, sizeof(value));
  }
  free(a);
  free(b);
}

const stress_command_kind stress_matmul = {record_matmul, apply_matmul};

static tl_status record_delay(tl_list *list, const stress_command *command) {
  return tl_list_delay(list, command->duration_ns);
}

const stress_command_kind stress_delay = {record_delay, NULL};

static tl_status record_prefetch(tl_list *list, const stress_command *command) {
  return tl_list_prefetch(list, command->sources[0].buffer->handle, command->sources[0].offset,
                          command->size, command->prefetch);
}

const stress_command_kind stress_prefetch = {record_prefetch, NULL};

// ---- Pitched transfers ----

static void move_rows(uint8_t *target, const uint8_t *source, const tl_rows *rows) {
  for (uint64_t i = 0; rows->width && i < rows->rows; ++i) {
    memcpy(target + i * rows->target_pitch, source + i * rows->source_pitch, rows->width);
  }
}

static tl_status record_copy_rows(tl_list *list, const stress_command *command) {
  return tl_list_copy_rows(list, command->target.buffer->handle, command->target.offset,
                           command->sources[0].buffer->handle, command->sources[0].offset,
                           &command->rows);
}

static void apply_copy_rows(const stress_command *command) {
  move_rows(stress_model_at(command->target), stress_model_at(command->sources[0]), &command->rows);
}

const stress_command_kind stress_copy_rows = {record_copy_rows, apply_copy_rows};

static tl_status record_upload_rows(tl_list *list, const stress_command *command) {
  const uint64_t span = stress_span(&command->rows, command->rows.source_pitch);
  uint8_t *source = memcpy(bench_resize(NULL, span, 1), command->host_source, span);
  const tl_status status = tl_list_upload_rows(list, command->target.buffer->handle,
                                               command->target.offset, source, &command->rows);
  explicit_bzero(source, span);
  free(source);
  return status;
}

static tl_status record_upload_rows_borrowed(tl_list *list, const stress_command *command) {
  return tl_list_upload_rows_borrowed(list, command->target.buffer->handle, command->target.offset,
                                      command->host_source, &command->rows);
}

static void apply_upload_rows(const stress_command *command) {
  move_rows(stress_model_at(command->target), command->host_source, &command->rows);
}

const stress_command_kind stress_upload_rows = {record_upload_rows, apply_upload_rows};
const stress_command_kind stress_upload_rows_borrowed = {record_upload_rows_borrowed,
                                                         apply_upload_rows};

static tl_status record_download_rows(tl_list *list, const stress_command *command) {
  return tl_list_download_rows(list, command->host_target.actual,
                               command->sources[0].buffer->handle, command->sources[0].offset,
                               &command->rows);
}

static void apply_download_rows(const stress_command *command) {
  move_rows(command->host_target.expected, stress_model_at(command->sources[0]), &command->rows);
}

const stress_command_kind stress_download_rows = {record_download_rows, apply_download_rows};
