#include "examples/gpt2/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "examples/gpt2/errors.h"

static bool join(const char *folder, const char *name, char out_path[PATH_MAX]) {
  return snprintf(out_path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

bool file_exists(const char *folder, const char *name) {
  char path[PATH_MAX];
  return join(folder, name, path) && access(path, F_OK) == 0;
}

static bool map_descriptor(int descriptor, mapped_file *file) {
  struct stat about;
  if (fstat(descriptor, &about) != 0 || !S_ISREG(about.st_mode)) {
    return FAIL("%s is not a regular file", file->path);
  }
  file->size = (size_t)about.st_size;
  void *bytes = file->size ? mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
  if (bytes == MAP_FAILED) {
    return FAIL("cannot map %s: %s", file->path, strerror(errno));
  }
  file->bytes = bytes;
  return true;
}

bool file_map(const char *folder, const char *name, mapped_file *out_file) {
  *out_file = (mapped_file){0};
  if (!join(folder, name, out_file->path)) {
    return FAIL("the folder's path is too long");
  }
  // Opening a pipe would otherwise wait for its writer.
  const int descriptor = open(out_file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) {
    return FAIL("cannot open %s: %s", out_file->path, strerror(errno));
  }
  const bool mapped = map_descriptor(descriptor, out_file);
  close(descriptor);
  return mapped;
}

void file_unmap(mapped_file *file) {
  if (file->bytes) {
    munmap((void *)file->bytes, file->size);
    file->bytes = NULL;
  }
}

bool file_parse_object(const mapped_file *file, size_t offset, size_t size, json_t **out_object) {
  const char *text = size ? file->bytes + offset : "";
  if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0)) {
    return FAIL("%s is UTF-16; save it as UTF-8", file->path);
  }
  const size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  json_error_t error;
  json_t *value = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &error);
  if (!value) {
    return FAIL("%s: bad JSON at line %d, column %d: %s", file->path, error.line, error.column,
                error.text);
  }
  if (!json_is_object(value)) {
    json_decref(value);
    return FAIL("%s: the JSON is not an object", file->path);
  }
  *out_object = value;
  return true;
}

bool json_is_text(const json_t *value, const char *text) {
  return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

json_excerpt json_show(const json_t *value) {
  json_excerpt excerpt = {"missing"};
  char *text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) : NULL;
  if (text) {
    snprintf(excerpt.text, sizeof excerpt.text, "%s", text);
    free(text);
  }
  return excerpt;
}
