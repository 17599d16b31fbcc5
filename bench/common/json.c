#include "bench/common/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/error.h"

json_t *bench_json_string(const char *text) {
  static const char kReplacement[] = "\ufffd";
  json_t *string = json_string(text);
  if (string) return string;
  char *valid = bench_alloc(strlen(text) + 1, strlen(kReplacement));
  for (char *out = valid; *text; ++text) {
    out = *text & 0x80 ? stpcpy(out, kReplacement) : mempcpy(out, text, 1);
  }
  string = json_string(valid);
  free(valid);
  return string;
}

json_t *bench_json_number(double number) {
  if (!isfinite(number)) return json_null();
  const bool whole = number == trunc(number) && fabs(number) <= 0x1p53;
  return whole ? json_integer((json_int_t)number) : json_real(number);
}
