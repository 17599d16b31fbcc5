// Measured times of shapes, and the text file that keeps them for a later fit.
#ifndef TOOLS_TUNE_SAMPLES_H_
#define TOOLS_TUNE_SAMPLES_H_

#include <stdio.h>

#include "tools/tune/problem.h"

typedef struct tune_sample {
  tl_hopper_shape shape;
  float time;  // In ns.
} tune_sample;

typedef struct tune_record {
  tune_problem problem;
  tl_hopper_work work;
  tune_sample *samples;
  size_t count;
} tune_record;

typedef struct tune_samples {
  tl_hopper_card card;
  tune_record *records;
  size_t count;
} tune_samples;

// The result lasts until the next call.
tune_record *tune_samples_add(tune_samples *all, tune_problem problem);
void tune_record_add(tune_record *record, tune_sample sample);
const tune_sample *tune_record_best(const tune_record *record);
void tune_samples_free(tune_samples *all);

// A file has a line for the card, and then a line for each sample.
void tune_card_write(const tl_hopper_card *card, FILE *out);
void tune_record_write(const tune_record *record, FILE *out);

// Adds the file's samples. Ends the program if it is not such a file.
void tune_samples_read(tune_samples *all, const char *path);

#endif  // TOOLS_TUNE_SAMPLES_H_
