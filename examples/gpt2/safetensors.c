#include "examples/gpt2/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "examples/gpt2/elements.h"
#include "examples/gpt2/errors.h"

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 };  // The format's own limit.

typedef struct span {
  const char *name;
  uint64_t begin, end;
} span;

static bool read_span(const safetensors *tensors, const char *name, const json_t *entry,
                      span *out_span) {
  const json_t *offsets = json_object_get(entry, "data_offsets");
  const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
  if (json_array_size(offsets) != 2 || !json_is_integer(begin) || !json_is_integer(end) ||
      json_integer_value(begin) < 0 || json_integer_value(end) < json_integer_value(begin)) {
    return FAIL("%s: %s has bad data_offsets: %s", tensors->file.path, name,
                json_show(offsets).text);
  }
  *out_span = (span){name, json_integer_value(begin), json_integer_value(end)};
  return true;
}

static int compare_spans(const void *left, const void *right) {
  const span *a = left, *b = right;
  if (a->begin != b->begin) {
    return a->begin < b->begin ? -1 : 1;
  }
  return (a->end > b->end) - (a->end < b->end);
}

// `spans` has room for every entry of the header.
static bool check_coverage(const safetensors *tensors, span *spans) {
  size_t count = 0;
  const char *name;
  json_t *entry;
  json_object_foreach(tensors->header, name, entry) {
    if (strcmp(name, "__metadata__") != 0 && !read_span(tensors, name, entry, &spans[count++])) {
      return false;
    }
  }
  qsort(spans, count, sizeof *spans, compare_spans);
  uint64_t end = 0;
  for (size_t i = 0; i < count; end = spans[i++].end) {
    if (spans[i].begin != end) {
      return FAIL("%s: bad data_offsets: %s starts at %" PRIu64
                  ", but the data before it ends at "
                  "%" PRIu64,
                  tensors->file.path, spans[i].name, spans[i].begin, end);
    }
  }
  const uint64_t size = tensors->file.size - tensors->data_offset;
  return end == size ||
         FAIL("%s is %s: its tensors take %" PRIu64 " bytes, but %" PRIu64 " follow the header",
              tensors->file.path, end > size ? "truncated" : "too long", end, size);
}

static bool read_header(safetensors *tensors) {
  static const char kPointer[] = "version https://git-lfs";
  const mapped_file *file = &tensors->file;
  uint64_t length;
  if (file->size < sizeof length) {
    return FAIL("%s is truncated: it has only %zu bytes", file->path, file->size);
  }
  if (file->size >= strlen(kPointer) && memcmp(file->bytes, kPointer, strlen(kPointer)) == 0) {
    return FAIL("%s is a Git LFS pointer; run 'git lfs pull' there", file->path);
  }
  memcpy(&length, file->bytes, sizeof length);
  if (length > MAX_HEADER_BYTES || length > file->size - sizeof length) {
    return FAIL("%s is damaged or truncated: its header length is %" PRIu64 ", in %zu bytes",
                file->path, length, file->size);
  }
  tensors->data_offset = sizeof length + length;
  return file_parse_object(file, sizeof length, length, &tensors->header);
}

bool safetensors_open(const char *folder, safetensors *out_tensors) {
  *out_tensors = (safetensors){0};
  if (!file_exists(folder, "model.safetensors")) {
    if (file_exists(folder, "model.safetensors.index.json")) {
      return FAIL("%s is sharded; save it as one file, with a larger max_shard_size", folder);
    }
    if (file_exists(folder, "pytorch_model.bin")) {
      return FAIL("%s has only pytorch_model.bin; save it as model.safetensors", folder);
    }
  }
  if (!file_map(folder, "model.safetensors", &out_tensors->file) || !read_header(out_tensors)) {
    return false;
  }
  span *spans = calloc(json_object_size(out_tensors->header) + 1, sizeof *spans);
  const bool whole = allocated(spans) && check_coverage(out_tensors, spans);
  free(spans);
  return whole;
}

void safetensors_close(safetensors *tensors) {
  json_decref(tensors->header);
  file_unmap(&tensors->file);
}

static const json_t *find_prefixed(const safetensors *tensors, const char *name) {
  char prefixed[96];
  snprintf(prefixed, sizeof prefixed, "transformer.%s", name);
  return json_object_get(tensors->header, prefixed);
}

static const json_t *find(const safetensors *tensors, const char *name) {
  const json_t *entry = find_prefixed(tensors, name);
  return entry ? entry : json_object_get(tensors->header, name);
}

bool safetensors_has(const safetensors *tensors, const char *name) {
  return find(tensors, name) != NULL;
}

static bool read_type(const char *path, const char *name, const json_t *dtype, tl_type *out_type) {
  static const char *const kNames[] = {[TL_F32] = "F32", [TL_F16] = "F16", [TL_BF16] = "BF16"};
  for (tl_type type = TL_F32; type <= TL_BF16; type++) {
    if (json_is_text(dtype, kNames[type])) {
      *out_type = type;
      return true;
    }
  }
  return FAIL("%s: the dtype of %s is %s, but only F32, F16 and BF16 are supported", path, name,
              json_show(dtype).text);
}

static bool check_shape(const char *path, const char *name, const json_t *shape, uint32_t rows,
                        uint32_t columns) {
  json_t *wanted = rows ? json_pack("[ii]", rows, columns) : json_pack("[i]", columns);
  const bool same =
      json_equal(shape, wanted) || FAIL("%s: the shape of %s is %s, but config.json implies %s",
                                        path, name, json_show(shape).text, json_show(wanted).text);
  json_decref(wanted);
  return same;
}

bool safetensors_get(const safetensors *tensors, const char *name, uint32_t rows, uint32_t columns,
                     stored_tensor *out_tensor) {
  const char *path = tensors->file.path;
  const json_t *entry = find(tensors, name);
  if (!entry) {
    return FAIL("%s has no tensor %s", path, name);
  }
  if (find_prefixed(tensors, name) && json_object_get(tensors->header, name)) {
    return FAIL("%s has both %s and transformer.%s", path, name, name);
  }
  span at;
  if (!read_type(path, name, json_object_get(entry, "dtype"), &out_tensor->type) ||
      !check_shape(path, name, json_object_get(entry, "shape"), rows, columns) ||
      !read_span(tensors, name, entry, &at)) {
    return false;
  }
  const uint64_t size = element_size(out_tensor->type) * columns * (rows ? rows : 1);
  out_tensor->data = tensors->file.bytes + tensors->data_offset + at.begin;
  return at.end - at.begin == size ||
         FAIL("%s: %s has %" PRIu64 " bytes, but its shape and dtype need %" PRIu64, path, name,
              at.end - at.begin, size);
}
