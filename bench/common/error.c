#include "bench/common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/common/progress.h"

bool bench_refuse(bench_error *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof(error->message), format, arguments);
  va_end(arguments);
  return false;
}

bool bench_refuse_within(bench_error *error, const char *format, ...) {
  const bench_error cause = *error;
  char place[sizeof(error->message) / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(place, sizeof(place), format, arguments);
  va_end(arguments);
  return bench_refuse(error, "%s: %s", place, cause.message);
}

static void print_line(const char *format, va_list arguments) {
  bench_progress_clear();
  fprintf(stderr, "%s: ", program_invocation_short_name);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
}

void bench_warn(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_line(format, arguments);
  va_end(arguments);
}

void bench_exit(int code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_line(format, arguments);
  va_end(arguments);
  // Work may be in flight, so the exit handlers of the driver and of leak checkers are skipped.
  fflush(NULL);
  _Exit(code);
}

static void *require_memory(void *memory, size_t count, size_t size) {
  if (!memory) {
    bench_exit(BENCH_EXIT_FAILED, "out of host memory for %.0f bytes",
               (double)count * (double)size);
  }
  return memory;
}

void *bench_alloc(size_t count, size_t size) {
  return require_memory(calloc(count ? count : 1, size), count, size);
}

void *bench_resize(void *memory, size_t count, size_t size) {
  return require_memory(reallocarray(memory, count ? count : 1, size), count, size);
}
