#include "bench/common/file.h"

#include <errno.h>
#include <iconv.h>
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

static bool convert_to_utf8(contents *text, const char *encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return false;
  size_t room = 2 * text->size;
  char *converted = bench_alloc(room + 1, 1);
  char *in = (char *)text->bytes;
  char *out = converted;
  const bool ok = iconv(converter, &in, &text->size, &out, &room) != (size_t)-1;
  iconv_close(converter);
  free(text->bytes);
  *text = (contents){(unsigned char *)converted, out - converted};
  return ok;
}

// Without a byte order mark, the zero half of a first ASCII character gives UTF-16 away.
static const char *utf16_name(const contents *text) {
  if (text->size < 2) return NULL;
  if (memcmp(text->bytes, "\xfe\xff", 2) == 0 || text->bytes[0] == 0) return "UTF-16BE";
  if (memcmp(text->bytes, "\xff\xfe", 2) == 0 || text->bytes[1] == 0) return "UTF-16LE";
  return NULL;
}

static bool decode(contents *text, bench_error *error) {
  const char *encoding = utf16_name(text);
  if ((encoding && !convert_to_utf8(text, encoding)) || memchr(text->bytes, 0, text->size)) {
    return bench_refuse(error, "this is not UTF-8 or UTF-16 text; save it as CSV in UTF-8");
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
