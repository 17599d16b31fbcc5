#include "bench/common/json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64, REPLACEMENT = 0xfffd };

static const char kEscapes[] = "\"\\/bfnrt";
static const char kEscaped[] = "\"\\/\b\f\n\r\t";

size_t bench_utf8_length(const char *text) {
  const unsigned lead = (unsigned char)text[0];
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  unsigned code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  const unsigned smallest = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < smallest || code > 0x10ffff || surrogate ? 0 : length;
}

void bench_json_print_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const char *at = text; *at;) {
    const size_t length = bench_utf8_length(at);
    if (length == 0 || (unsigned char)*at < ' ') {
      fprintf(out, "\\u%04x", length ? *at : REPLACEMENT);
    } else {
      if (*at == '"' || *at == '\\') fputc('\\', out);
      fwrite(at, 1, length, out);
    }
    at += length ? length : 1;
  }
  fputc('"', out);
}

// Each skip gives the place after what it skipped, or NULL if that is malformed.

static const char *skip_space(const char *at) { return at ? at + strspn(at, " \t\r\n") : NULL; }

static const char *skip_mark(const char *at, char mark) {
  at = skip_space(at);
  return at && *at == mark ? skip_space(at + 1) : NULL;
}

static const char *skip_digits(const char *at) {
  return isdigit((unsigned char)*at) ? at + strspn(at, "0123456789") : NULL;
}

static const char *skip_number(const char *at) {
  at = skip_digits(at + (*at == '-'));
  if (at && *at == '.') at = skip_digits(at + 1);
  if (at && (*at == 'e' || *at == 'E')) at = skip_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
  return at;
}

static const char *skip_string(const char *at) {
  if (*at != '"') return NULL;
  for (++at; *at != '"'; ++at) {
    if ((unsigned char)*at < ' ') return NULL;
    if (*at != '\\') continue;
    ++at;
    const bool unit = *at == 'u' && strspn(at + 1, "0123456789abcdefABCDEF") >= 4;
    if (!unit && (!*at || !strchr(kEscapes, *at))) return NULL;
  }
  return at + 1;
}

static const char *skip_scalar(const char *at) {
  static const char *const kWords[] = {"true", "false", "null"};
  for (size_t i = 0; i < BENCH_COUNT(kWords); ++i) {
    if (strncmp(at, kWords[i], strlen(kWords[i])) == 0) return at + strlen(kWords[i]);
  }
  return *at == '"' ? skip_string(at) : skip_number(at);
}

static const char *skip_value(const char *at, int depth) {
  if (!at || depth > MAX_DEPTH) return NULL;
  if (*at != '{' && *at != '[') return skip_scalar(at);
  const char end = *at == '{' ? '}' : ']';
  at = skip_space(at + 1);
  if (*at == end) return at + 1;
  while (at) {
    if (end == '}') at = skip_mark(skip_string(at), ':');
    at = skip_space(skip_value(at, depth + 1));
    if (at && *at == end) return at + 1;
    at = skip_mark(at, ',');
  }
  return NULL;
}

const char *bench_json_check(const char *text) {
  const char *value = skip_space(text);
  const char *end = skip_space(skip_value(value, 0));
  return end && !*end ? value : NULL;
}

const char *bench_json_member(const char *object, const char *key) {
  const size_t length = strlen(key);
  for (const char *at = skip_mark(object, '{'); at && *at == '"';) {
    const char *value = skip_mark(skip_string(at), ':');
    if (strncmp(at + 1, key, length) == 0 && at[length + 1] == '"') return value;
    at = skip_mark(skip_value(value, 0), ',');
  }
  return NULL;
}

const char *bench_json_item(const char *array, const char *previous) {
  const char *at = previous ? skip_mark(skip_value(previous, 0), ',') : skip_mark(array, '[');
  return at && *at != ']' ? at : NULL;
}

double bench_json_number(const char *value) {
  return value && skip_number(value) ? strtod(value, NULL) : NAN;
}

// Reads the digits of \uXXXX.
static unsigned read_unit(const char *at) {
  const char digits[] = {at[2], at[3], at[4], at[5], 0};
  return (unsigned)strtoul(digits, NULL, 16);
}

static char *put_utf8(char *out, unsigned code) {
  if (code == 0 || (code >= 0xd800 && code <= 0xdfff)) code = REPLACEMENT;
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(more ? 0xff80U >> more | code >> 6 * more : code);
  while (more-- > 0) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
  return out;
}

char *bench_json_string(const char *value) {
  const char *end = value ? skip_string(value) : NULL;
  if (!end) return NULL;
  char *text = bench_alloc(end - value, 1);
  char *out = text;
  for (const char *at = value + 1; at < end - 1;) {
    if (*at != '\\') {
      *out++ = *at++;
    } else if (at[1] != 'u') {
      *out++ = kEscaped[strcspn(kEscapes, (char[]){at[1], 0})];
      at += 2;
    } else {
      unsigned code = read_unit(at);
      at += 6;
      if (code >> 10 == 0x36 && strncmp(at, "\\u", 2) == 0 && read_unit(at) >> 10 == 0x37) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (read_unit(at) & 0x3ff));
        at += 6;
      }
      out = put_utf8(out, code);
    }
  }
  return text;
}
