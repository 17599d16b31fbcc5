#include "examples/gpt2/errors.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>

void print_error(const char *format, ...) {
  char message[2 * PATH_MAX];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  // A message may quote a damaged file, whose bytes must not steer the terminal.
  for (char *letter = message; *letter; letter++) {
    if (iscntrl((unsigned char)*letter)) {
      *letter = '?';
    }
  }
  fprintf(stderr, "gpt2: %s\n", message);
}
