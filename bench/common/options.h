// The command line: the options that every benchmark takes, and a program's own.
#ifndef BENCH_COMMON_OPTIONS_H_
#define BENCH_COMMON_OPTIONS_H_

#include <stdio.h>

#include "bench/common/error.h"
#include "tideline/device.h"

// Owns its strings.
typedef struct bench_strings {
  char **items;
  size_t count;
} bench_strings;

// A switch sets `flag`. An option with a `value_name` adds to `values` each time it is given.
typedef struct bench_option {
  const char *name;
  const char *value_name;
  const char *help;
  bool *flag;
  bench_strings *values;
} bench_option;

typedef struct bench_program {
  const char *name;
  const char *summary;
  const bench_option *options;
  size_t option_count;
} bench_program;

typedef struct bench_options {
  bool help;
  bool json;
  bool legacy_sync;
  bool no_pools;
  bool elastic;
  tl_driver_kind driver;
  bench_strings cases;

  const char *program;
  char variant[64];      // A program's own settings that make runs incomparable. It fills this.
  char *history, *plot;  // Paths, or NULL.
  double fail_below;     // In percent. 0 when it is not given.
  bool ratios_only;
  bool no_run;
} bench_options;

void bench_strings_add(bench_strings *strings, const char *text, size_t length);
// Adds each item of a list with commas. An empty item is refused.
bool bench_strings_split(bench_strings *strings, const char *list, bench_error *error);
bool bench_strings_contain(const bench_strings *strings, const char *text);
void bench_strings_free(bench_strings *strings);

// The caller frees `out_options` and the program's values, after a refusal too.
bool bench_options_parse(const bench_program *program, int argc, const char *const *argv,
                         bench_options *out_options, bench_error *error);
void bench_options_free(bench_options *options);

// Refuses a --case that is not among `known`.
bool bench_options_check_cases(const bench_options *options, const bench_strings *known,
                               bench_error *error);

void bench_options_print_help(const bench_program *program, const bench_strings *cases, FILE *out);

#endif  // BENCH_COMMON_OPTIONS_H_
