#include "tools/tune/samples.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/error.h"

enum { SIZES = TL_HOPPER_MAX_CLUSTER + 1, CARD_NUMBERS = 2 + 2 * SIZES, SAMPLE_NUMBERS = 18 };

tune_record *tune_samples_add(tune_samples *all, tune_problem problem) {
  all->records = bench_resize(all->records, all->count + 1, sizeof *all->records);
  all->records[all->count] = (tune_record){problem, tune_problem_work(problem), NULL, 0};
  return &all->records[all->count++];
}

void tune_record_add(tune_record *record, tune_sample sample) {
  record->samples = bench_resize(record->samples, record->count + 1, sizeof sample);
  record->samples[record->count++] = sample;
}

const tune_sample *tune_record_best(const tune_record *record) {
  const tune_sample *best = record->samples;
  for (size_t i = 1; i < record->count; ++i) {
    if (record->samples[i].time < best->time) best = &record->samples[i];
  }
  return best;
}

void tune_samples_free(tune_samples *all) {
  for (size_t i = 0; i < all->count; ++i) free(all->records[i].samples);
  free(all->records);
}

void tune_card_write(const tl_hopper_card *card, FILE *out) {
  fprintf(out, "%u %u", card->multiprocessors, card->shared_bytes);
  for (size_t i = 0; i < 2 * SIZES; ++i) fprintf(out, " %u", card->clusters[i / SIZES][i % SIZES]);
  fputc('\n', out);
}

void tune_record_write(const tune_record *record, FILE *out) {
  const tune_problem p = record->problem;
  for (size_t i = 0; i < record->count; ++i) {
    const tl_hopper_shape s = record->samples[i].shape;
    fprintf(out, "%u %u %u %u %u %u  %u %u %u %u %u %u %u %u %u %u  %.0f %u\n", p.m, p.n, p.k,
            p.count, p.groups, p.form, s.m_lines, s.width, s.swapped, s.consumers, s.slices,
            s.small, s.doubled, s.team_m, s.team_n, s.splits, record->samples[i].time, p.format);
  }
  fflush(out);
}

// False at the end of the file.
static bool read_line(FILE *in, const char *path, uint32_t *numbers, size_t count) {
  char line[256], *next = line;
  if (!fgets(line, sizeof line, in)) return false;
  for (size_t i = 0; i < count; ++i) {
    const char *start = next;
    numbers[i] = (uint32_t)strtoul(start, &next, 10);
    if (next == start)
      bench_exit(BENCH_EXIT_USAGE, "%s: a line needs %zu numbers: %s", path, count, line);
  }
  return true;
}

void tune_samples_read(tune_samples *all, const char *path) {
  FILE *in = fopen(path, "r");
  if (!in) bench_exit(BENCH_EXIT_USAGE, "%s: %s", path, strerror(errno));
  uint32_t v[CARD_NUMBERS];
  if (!read_line(in, path, v, CARD_NUMBERS)) bench_exit(BENCH_EXIT_USAGE, "%s is empty", path);
  all->card.multiprocessors = v[0];
  all->card.shared_bytes = v[1];
  memcpy(all->card.clusters, v + 2, sizeof all->card.clusters);
  tune_record *record = NULL;
  while (read_line(in, path, v, SAMPLE_NUMBERS)) {
    const tune_problem problem = {v[0], v[1], v[2], v[3], v[4], v[5], v[17]};
    if (!(v[0] && v[1] && v[2] && v[3] && v[6] && v[7] && v[13] && v[14] && v[15] && v[16]) ||
        v[12] > 1 || v[17] >= TUNE_FORMATS) {
      bench_exit(BENCH_EXIT_USAGE, "%s has a sample with an impossible size", path);
    }
    if (!record || memcmp(&record->problem, &problem, sizeof problem) != 0) {
      record = tune_samples_add(all, problem);
    }
    tune_record_add(
        record, (tune_sample){{v[6], v[7], v[8], v[9], v[10], v[11], v[12], v[13], v[14], v[15]},
                              (float)v[16]});
  }
  fclose(in);
}
