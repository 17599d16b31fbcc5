#include "bench/common/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void bench_progress(const char *format, ...) {
  if (!isatty(STDERR_FILENO)) return;
  char line[80];  // A line that wrapped could not be erased.
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof(line), format, arguments);
  va_end(arguments);
  fprintf(stderr, "\r\033[K%s", line);
}

void bench_progress_clear(void) { bench_progress("%s", ""); }
