#include "bench/common/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/csv.h"

enum { COMMON_COUNT = 12, HELP_INDEX = COMMON_COUNT - 1, HELP_WIDTH = 80 };

// getopt_long() gives this plus an option's index, which no short option can be.
enum { FIRST_CODE = 256 };

// The common options, and what they collect before it is interpreted.
typedef struct common_options {
  bench_option table[COMMON_COUNT];
  bench_strings cases;
  bench_strings drivers;
  bench_strings histories, plots, limits;
} common_options;

void bench_strings_add(bench_strings *strings, const char *text, size_t length) {
  strings->items = bench_resize(strings->items, strings->count + 1, sizeof(char *));
  strings->items[strings->count++] = memcpy(bench_alloc(length + 1, 1), text, length);
}

bool bench_strings_contain(const bench_strings *strings, const char *text) {
  for (size_t i = 0; i < strings->count; ++i) {
    if (strcmp(strings->items[i], text) == 0) return true;
  }
  return false;
}

void bench_strings_free(bench_strings *strings) {
  for (size_t i = 0; i < strings->count; ++i) free(strings->items[i]);
  free(strings->items);
  *strings = (bench_strings){0};
}

static void describe_common(bench_options *options, common_options *out) {
  *out = (common_options){
      .table = {
          {"--case", "NAME", "run only this case; repeat it, or use commas", NULL, &out->cases},
          {"--driver", "NAME", "cuda or emulator; by default a GPU if there is one", NULL,
           &out->drivers},
          {"--legacy-sync", NULL, "finish each submission before it returns", &options->legacy_sync,
           NULL},
          {"--no-pools", NULL, "take memory from cuMemAlloc", &options->no_pools, NULL},
          {"--elastic", NULL, "use elastic pools, on virtual memory", &options->elastic, NULL},
          {"--json", NULL, "print one JSON object per line", &options->json, NULL},
          {"--history", "FILE", "add the run to this file, and show each case's change", NULL,
           &out->histories},
          {"--fail-below", "PERCENT", "fail below this share of a case's last speed, such as 95",
           NULL, &out->limits},
          {"--plot", "FILE.svg", "draw the ratios, and throughput over the history", NULL,
           &out->plots},
          {"--ratios-only", NULL, "leave the history out of the plot", &options->ratios_only, NULL},
          {"--no-run", NULL, "only draw the plot, from the history", &options->no_run, NULL},
          [HELP_INDEX] = {"--help", NULL, "print this text", &options->help, NULL},
      }};
}

// `word` is the argument that getopt_long() took for the option.
static bool apply(const bench_option *option, const char *word, int result, bench_error *error) {
  // Abbreviations are refused, because a later release's options could make them ambiguous.
  if (!option || (strcspn(word, "=") != strlen(option->name) && strcmp(word, "-h") != 0)) {
    return bench_refuse(error, "unknown option '%s'; --help lists the options", word);
  }
  if (option->flag) {
    *option->flag = true;
    return result != '?' || bench_refuse(error, "%s takes no value", option->name);
  }
  const bool is_option = result != ':' && !strchr(word, '=') && strncmp(optarg, "--", 2) == 0;
  if (result == ':' || is_option || !*optarg) {
    return bench_refuse(error, "%s needs a %s", option->name, option->value_name);
  }
  bench_strings_add(option->values, optarg, strlen(optarg));
  return true;
}

static bool collect(const bench_program *program, const common_options *common, int argc,
                    const char *const *argv, bench_error *error) {
  const size_t count = COMMON_COUNT + program->option_count;
  bench_option *all = bench_alloc(count, sizeof(*all));
  struct option *table = bench_alloc(count + 1, sizeof(*table));
  for (size_t i = 0; i < count; ++i) {
    all[i] = i < COMMON_COUNT ? common->table[i] : program->options[i - COMMON_COUNT];
    table[i] =
        (struct option){all[i].name + strlen("--"), all[i].flag ? no_argument : required_argument,
                        NULL, FIRST_CODE + (int)i};
  }
  bool ok = true;
  optind = 0;  // Starts a new scan. With "+" it leaves the arguments in their order.
  for (int at = 1, result;
       ok && (result = getopt_long(argc, (char *const *)argv, "+:h", table, NULL)) != -1;
       at = optind) {
    const int code = result == 'h'         ? FIRST_CODE + HELP_INDEX
                     : result < FIRST_CODE ? optopt
                                           : result;
    ok = apply(code >= FIRST_CODE ? &all[code - FIRST_CODE] : NULL, argv[at], result, error);
  }
  if (ok && optind < argc) {
    ok = bench_refuse(error, "unexpected argument '%s'; --help lists the options", argv[optind]);
  }
  free(table);
  free(all);
  return ok;
}

bool bench_strings_split(bench_strings *strings, const char *list, bench_error *error) {
  for (const char *name = list;; ++name) {
    name += strspn(name, " ");
    const size_t length = strcspn(name, ",");
    if (length == 0) return bench_refuse(error, "it has an empty name");
    bench_strings_add(strings, name, length);
    name += length;
    if (!*name) return true;
  }
}

static bool interpret(const common_options *common, bench_options *options, bench_error *error) {
  static const char *const kDrivers[] = {"cuda", "emulator"};
  for (size_t i = 0; i < common->drivers.count; ++i) {
    size_t index = 0;
    if (!bench_parse_choice("--driver", common->drivers.items[i], kDrivers, BENCH_COUNT(kDrivers),
                            &index, error)) {
      return false;
    }
    options->driver = index == 0 ? TL_DRIVER_CUDA : TL_DRIVER_EMULATOR;
  }
  for (size_t i = 0; i < common->cases.count; ++i) {
    if (!bench_strings_split(&options->cases, common->cases.items[i], error)) {
      return bench_refuse_within(error, "--case '%s'", common->cases.items[i]);
    }
  }
  return true;
}

// Takes over the last of the strings.
static char *take_last(bench_strings *strings) {
  return strings->count ? strings->items[--strings->count] : NULL;
}

static bool read_limit(const char *text, double *out_percent, bench_error *error) {
  char *end = NULL;
  *out_percent = strtod(text, &end);
  if ((*end && strcmp(end, "%") != 0) || !(*out_percent > 0 && *out_percent <= 1000)) {
    return bench_refuse(error,
                        "--fail-below is '%s', but must be above 0 and at most 1000; 95 "
                        "allows a loss of 5%%",
                        text);
  }
  if (*out_percent < 50) {
    bench_warn("--fail-below %g allows a loss of %g%%; to allow %g%%, give %g", *out_percent,
               100 - *out_percent, *out_percent, 100 - *out_percent);
  }
  return true;
}

static bool interpret_tracking(common_options *common, bench_options *options, bench_error *error) {
  options->history = take_last(&common->histories);
  options->plot = take_last(&common->plots);
  if (common->histories.count || common->plots.count || common->limits.count > 1) {
    return bench_refuse(error, "--history, --plot and --fail-below can each be given only once");
  }
  const char *extension = options->plot ? strrchr(options->plot, '.') : ".svg";
  if (!extension || strcasecmp(extension, ".svg") != 0) {
    return bench_refuse(error, "--plot writes SVG, so '%s' must end in .svg", options->plot);
  }
  if (options->ratios_only && !options->plot)
    return bench_refuse(error, "--ratios-only needs --plot");
  if (options->no_run && (!options->history || !options->plot)) {
    return bench_refuse(error, "--no-run needs --history and --plot");
  }
  if (common->limits.count == 0) return true;
  if (!options->history || options->no_run) {
    return bench_refuse(error, "--fail-below needs --history, and a run to compare with it");
  }
  return read_limit(common->limits.items[0], &options->fail_below, error);
}

bool bench_options_parse(const bench_program *program, int argc, const char *const *argv,
                         bench_options *out_options, bench_error *error) {
  *out_options = (bench_options){.program = program->name};
  common_options common;
  describe_common(out_options, &common);
  const bool ok = collect(program, &common, argc, argv, error) &&
                  interpret(&common, out_options, error) &&
                  interpret_tracking(&common, out_options, error);
  bench_strings_free(&common.cases);
  bench_strings_free(&common.drivers);
  bench_strings_free(&common.histories);
  bench_strings_free(&common.plots);
  bench_strings_free(&common.limits);
  return ok;
}

void bench_options_free(bench_options *options) {
  bench_strings_free(&options->cases);
  free(options->history);
  free(options->plot);
  options->history = options->plot = NULL;
}

bool bench_options_check_cases(const bench_options *options, const bench_strings *known,
                               bench_error *error) {
  for (size_t i = 0; i < options->cases.count; ++i) {
    if (!bench_strings_contain(known, options->cases.items[i])) {
      return bench_refuse(error, "unknown case '%s'; --help lists the cases",
                          options->cases.items[i]);
    }
  }
  return true;
}

static void print_options(const bench_option *table, size_t count, FILE *out) {
  for (size_t i = 0; i < count; ++i) {
    const char *value = table[i].value_name ? table[i].value_name : "";
    fprintf(out, "  %s %-*s %s\n", table[i].name, 19 - (int)strlen(table[i].name), value,
            table[i].help);
  }
}

void bench_options_print_help(const bench_program *program, const bench_strings *cases, FILE *out) {
  bench_options unused;
  common_options common;
  describe_common(&unused, &common);
  fprintf(out, "Usage: %s [OPTION]...\n%s\n\nOptions:\n", program->name, program->summary);
  print_options(program->options, program->option_count, out);
  print_options(common.table, COMMON_COUNT, out);
  fputs("\nCases:", out);
  size_t column = HELP_WIDTH;
  for (size_t i = 0; i < cases->count; ++i) {
    if (column + 1 + strlen(cases->items[i]) > HELP_WIDTH) {
      fputs("\n ", out);
      column = 1;
    }
    column += fprintf(out, " %s", cases->items[i]);
  }
  fputs(
      "\n\nExit status: 0 on success, 1 for a wrong result, a failure or a regression,\n2 for bad "
      "input.\n",
      out);
}
