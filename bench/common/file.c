#include "bench/common/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIMIT_BYTES ((size_t)BENCH_FILE_LIMIT_MIB << 20)

// There is always room for a terminator after `size` bytes.
typedef struct contents {
  unsigned char *bytes;
  size_t size;
} contents;

char *bench_file_resolve(const char *path) {
  const char *folder = getenv("BUILD_WORKING_DIRECTORY");
  if (!folder || path[0] == '/') folder = "";
  const size_t size = strlen(folder) + strlen(path) + 2;
  char *resolved = bench_alloc(size, 1);
  snprintf(resolved, size, "%s%s%s", folder, *folder ? "/" : "", path);
  return resolved;
}

static char *find_under(const char *start, int length, const char *folder, const char *path) {
  char candidate[2 * PATH_MAX];
  snprintf(candidate, sizeof(candidate), "%.*s%s/%s", length, start, folder, path);
  return realpath(candidate, NULL);
}

char *bench_file_find_data(const char *path, bench_error *error) {
  char program[PATH_MAX] = "";
  char *found = NULL;
  const int length = (int)readlink("/proc/self/exe", program, sizeof(program) - 1);
  const char *slash = strrchr(program, '/');
  const int folder = slash ? (int)(slash - program) : 0;
  if (slash) found = find_under(program, folder, "/../data", path);
  if (slash && !found) found = find_under(program, folder, "/../share/tideline", path);
  if (slash && !found) found = find_under(program, length, ".runfiles/tideline", path);
  if (!found) found = realpath(path, NULL);
  if (!found) {
    bench_refuse(
        error, "%s is not in the program's ../data, ../share/tideline, runfiles or current folder",
        path);
  }
  return found;
}

char *bench_file_stem(const char *path) {
  const char *slash = strrchr(path, '/');
  const char *name = slash ? slash + 1 : path;
  const char *dot = strrchr(name, '.');
  const size_t length = dot && dot != name ? (size_t)(dot - name) : strlen(name);
  return memcpy(bench_alloc(length + 1, 1), name, length);
}

FILE *bench_require_stream(FILE *stream) {
  if (!stream) bench_exit(BENCH_EXIT_FAILED, "out of host memory for a stream");
  return stream;
}

static bool refuse_size(bench_error *error) {
  return bench_refuse(error, "the file is larger than the limit of %d MiB", BENCH_FILE_LIMIT_MIB);
}

// A pipe has no size, so the limit is checked again while reading.
static bool read_all(FILE *file, contents *text, bench_error *error) {
  struct stat status;
  if (fstat(fileno(file), &status) == 0 && (size_t)status.st_size > LIMIT_BYTES) {
    return refuse_size(error);
  }
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    text->bytes = bench_resize(text->bytes, capacity + 2, 1);
    text->size += fread(text->bytes + text->size, 1, capacity + 1 - text->size, file);
    if (ferror(file)) return bench_refuse(error, "cannot read it: %s", strerror(errno));
    if (text->size > LIMIT_BYTES) return refuse_size(error);
    if (feof(file)) return true;
  }
}

// Surrogates are converted one by one: they can occur only in text that nothing interprets.
static void convert_utf16(contents *text, bool big_endian) {
  unsigned char *converted = bench_alloc(text->size / 2 * 3 + 1, 1);
  size_t size = 0;
  for (size_t i = 0; i + 1 < text->size; i += 2) {
    const unsigned unit = (unsigned)text->bytes[i + !big_endian] << 8 | text->bytes[i + big_endian];
    if (unit < 0x80) {
      converted[size++] = unit;
      continue;
    }
    if (unit < 0x800) {
      converted[size++] = 0xc0 | unit >> 6;
    } else {
      converted[size++] = 0xe0 | unit >> 12;
      converted[size++] = 0x80 | (unit >> 6 & 0x3f);
    }
    converted[size++] = 0x80 | (unit & 0x3f);
  }
  free(text->bytes);
  *text = (contents){converted, size};
}

static bool decode(contents *text, bench_error *error) {
  if (text->size >= 2 && text->size % 2 == 0) {
    // Without a byte order mark, the zero half of a first ASCII character gives UTF-16 away.
    const unsigned first = text->bytes[0];
    const unsigned second = text->bytes[1];
    const bool big_endian = (first == 0xfe && second == 0xff) || first == 0;
    const bool little_endian = (first == 0xff && second == 0xfe) || second == 0;
    if (big_endian || little_endian) convert_utf16(text, big_endian);
  }
  if (memchr(text->bytes, 0, text->size)) {
    return bench_refuse(error, "this is not UTF-8 or UTF-16 text; save it as CSV");
  }
  text->bytes[text->size] = 0;
  return true;
}

// Files that were joined have byte order marks in the middle too. DOS ends a file with Ctrl-Z.
static void normalize(char *text) {
  char *out = text;
  for (const char *in = text; *in && strcmp(in, "\x1a") != 0;) {
    if (strncmp(in, "\xef\xbb\xbf", 3) == 0) {
      in += 3;
    } else if (strncmp(in, "\xc2\xa0", 2) == 0) {  // A no-break space.
      *out++ = ' ';
      in += 2;
    } else if (*in == '\r') {
      *out++ = '\n';
      in += in[1] == '\n' ? 2 : 1;
    } else {
      *out++ = *in++;
    }
  }
  *out = 0;
}

char *bench_file_read_text(const char *path, bench_error *error) {
  char *resolved = bench_file_resolve(path);
  FILE *file = fopen(resolved, "rb");
  if (!file) bench_refuse(error, "cannot open it: %s", strerror(errno));
  free(resolved);
  if (!file) return NULL;

  contents text = {bench_alloc(1, 1), 0};
  const bool ok = read_all(file, &text, error) && decode(&text, error);
  fclose(file);
  if (!ok) {
    free(text.bytes);
    return NULL;
  }
  normalize((char *)text.bytes);
  return (char *)text.bytes;
}
