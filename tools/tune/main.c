// //tools/tune: times the Hopper kernel's shapes on seeded random problems, fits the cost model,
// and reports how far its choices are from the best. See docs/internals/kernels.md.
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/csv.h"
#include "bench/common/random.h"
#include "bench/common/timing.h"
#include "tideline/experts.h"
#include "tools/tune/fit.h"
#include "tools/tune/rules.h"

static const char usage[] =
    "usage: tune [OPTION]...\n"
    "  --problems N    time so many random problems (default 400)\n"
    "  --seconds N     start no problem after so long\n"
    "  --seed N        of the problems\n"
    "  --problem MxNxK time this layer first; repeat it\n"
    "  --groups N      of the --problem options after it, which then have M rows in all\n"
    "  --form N        of those too: see tools/tune/problem.h\n"
    "  --format N      the same\n"
    "  --shapes N      time at most so many shapes of each, the likeliest first (default: all)\n"
    "  --rules         also try other values of the rules\n"
    "  --save FILE     keep the times, and do not fit\n"
    "  --load FILE     fit to kept times, with no GPU; repeat it\n"
    "  --emulator      try the tool out on tiny problems; its times mean nothing\n"
    "  --verbose       list the poor choices\n";

typedef struct request {
  uint64_t problems, seconds, seed, shapes;
  tune_problem next;  // What --groups, --form and --format have said so far.
  tune_problem *named;
  size_t named_count;
  bool rules, emulated, verbose;
  FILE *saved;
} request;

typedef struct candidates {
  const tl_hopper_card *card;
  tune_record list;  // Its times are estimates.
} candidates;

static void add_candidate(void *context, tl_hopper_shape shape) {
  candidates *found = context;
  const float estimate = tl_hopper_estimate(found->card, &found->list.work, shape);
  if (estimate < INFINITY) tune_record_add(&found->list, (tune_sample){shape, estimate});
}

static int compare_times(const void *left, const void *right) {
  const float a = ((const tune_sample *)left)->time, b = ((const tune_sample *)right)->time;
  return (a > b) - (a < b);
}

// A third of the limit goes to the model's favourites. For the rest its estimates are blurred, so
// that it can be caught in a mistake.
static void measure(tune_rig *rig, const request *asked, tune_record *record, uint64_t *random) {
  candidates found = {tune_rig_card(rig), {.work = record->work}};
  tl_hopper_visit_shapes(found.card, &record->work, add_candidate, &found);
  tune_sample *list = found.list.samples;
  const size_t count = found.list.count, favourites = asked->shapes / 3;
  qsort(list, count, sizeof *list, compare_times);
  tune_rig_set_problem(rig, record->problem, list->time, random);
  for (size_t i = favourites; i < count; ++i)
    list[i].time *= 1 + (float)(bench_random(random) % 1000) / 2000;
  if (count > favourites) qsort(list + favourites, count - favourites, sizeof *list, compare_times);
  (void)tune_rig_time(rig, list->shape);
  for (size_t i = 0; i < count && i < asked->shapes; ++i) {
    // Going through them out of order keeps a drift of the clock from favouring the first.
    const size_t left = (count < asked->shapes ? count : asked->shapes) - i,
                 at = i + bench_random(random) % left;
    const tl_hopper_shape shape = list[at].shape;
    list[at] = list[i];
    tune_record_add(record, (tune_sample){shape, tune_rig_time(rig, shape)});
  }
  free(list);
}

static void measure_all(const request *asked, tune_samples *all) {
  tune_rig *rig = tune_rig_open(asked->emulated);
  all->card = *tune_rig_card(rig);
  if (asked->saved) tune_card_write(&all->card, asked->saved);
  uint64_t problems = asked->seed, random = ~asked->seed;
  const double end = bench_now() + (double)asked->seconds;
  for (size_t i = 0; i < asked->named_count + asked->problems && bench_now() < end; ++i) {
    tune_record *record = tune_samples_add(
        all,
        i < asked->named_count ? asked->named[i] : tune_problem_random(&problems, asked->emulated));
    measure(rig, asked, record, &random);
    if (asked->rules) tune_rules_try(rig, record);
    if (asked->saved) tune_record_write(record, asked->saved);
  }
  if (asked->rules) tune_rules_report();
  tune_rig_close(rig);
}

static uint32_t up_to(const char *name, const char *text, uint32_t most) {
  uint64_t value = 0;
  bench_error error;
  if (!bench_parse_number(name, text, most, &value, &error))
    bench_exit(BENCH_EXIT_USAGE, "%s", error.message);
  return (uint32_t)value;
}

static uint32_t number(const char *name, const char *text) { return up_to(name, text, INT32_MAX); }

static void add_named(request *asked, char *text) {
  uint32_t sizes[3];
  for (size_t i = 0; i < 3; ++i) sizes[i] = number("--problem", text ? strsep(&text, "x") : "");
  if (text || !sizes[0] || !sizes[1] || !sizes[2] || (sizes[1] | sizes[2]) % 16) {
    bench_exit(BENCH_EXIT_USAGE, "--problem needs MxNxK, with N and K multiples of 16");
  }
  const tune_problem next = asked->next;
  if ((next.form == TUNE_ROW_MAJOR && next.format) ||
      (next.form == TUNE_GATED && next.format >= TUNE_FP8)) {
    bench_exit(BENCH_EXIT_USAGE, "no layer has --form %u and --format %u", next.form, next.format);
  }
  asked->named = bench_resize(asked->named, asked->named_count + 1, sizeof *asked->named);
  asked->named[asked->named_count++] =
      (tune_problem){sizes[0], sizes[1], sizes[2], 1, next.groups, next.form, next.format};
}

static void read_request(int argc, char **argv, request *asked, tune_samples *all) {
  static const struct option options[] = {
      {"problems", 1, NULL, 'n'}, {"seconds", 1, NULL, 't'}, {"seed", 1, NULL, 's'},
      {"problem", 1, NULL, 'p'},  {"shapes", 1, NULL, 'c'},  {"rules", 0, NULL, 'r'},
      {"save", 1, NULL, 'o'},     {"load", 1, NULL, 'i'},    {"emulator", 0, NULL, 'e'},
      {"verbose", 0, NULL, 'v'},  {"help", 0, NULL, 'h'},    {"format", 1, NULL, 'f'},
      {"form", 1, NULL, 'm'},     {"groups", 1, NULL, 'g'},  {0}};
  for (int option = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    switch (option) {
      case 'n':
        asked->problems = number("--problems", optarg);
        break;
      case 't':
        asked->seconds = number("--seconds", optarg);
        break;
      case 's':
        asked->seed = number("--seed", optarg);
        break;
      case 'c':
        asked->shapes = number("--shapes", optarg);
        break;
      case 'p':
        add_named(asked, optarg);
        break;
      case 'f':
        asked->next.format = up_to("--format", optarg, TUNE_FORMATS - 1);
        break;
      case 'm':
        asked->next.form = up_to("--form", optarg, TUNE_FORMS - 1);
        break;
      case 'g':
        asked->next.groups = up_to("--groups", optarg, TL_MAX_EXPERTS);
        break;
      case 'r':
        asked->rules = true;
        break;
      case 'e':
        asked->emulated = true;
        break;
      case 'v':
        asked->verbose = true;
        break;
      case 'i':
        tune_samples_read(all, optarg);
        break;
      case 'o':
        if (!(asked->saved = fopen(optarg, "w")))
          bench_exit(BENCH_EXIT_USAGE, "%s: %s", optarg, strerror(errno));
        break;
      default:
        fputs(usage, option == 'h' ? stdout : stderr);
        exit(option == 'h' ? 0 : BENCH_EXIT_USAGE);
    }
  }
  if (optind < argc || asked->shapes == 0) bench_exit(BENCH_EXIT_USAGE, "%s", usage);
}

int main(int argc, char **argv) {
  request asked = {.problems = 400, .seconds = INT32_MAX, .shapes = INT32_MAX};
  tune_samples all = {.card.tuning = tl_tuning_for(&(tl_capabilities){.name = ""})};
  read_request(argc, argv, &asked, &all);
  if (all.count == 0) measure_all(&asked, &all);
  tune_report_regret(&all, all.card.tuning->costs, "Present constants",
                     asked.verbose && asked.saved);
  if (!asked.saved) {
    const tl_hopper_costs fitted = tune_fit(&all, all.card.tuning->costs);
    tune_report_regret(&all, fitted, "Fitted constants", asked.verbose);
    tune_print_costs(fitted);
  }
  tune_samples_free(&all);
  free(asked.named);
  return asked.saved && fclose(asked.saved) ? BENCH_EXIT_FAILED : 0;
}
