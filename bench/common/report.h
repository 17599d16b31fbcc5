// Results, as a table or as JSON Lines. Every line is flushed, so an interrupted run loses nothing.
#ifndef BENCH_COMMON_REPORT_H_
#define BENCH_COMMON_REPORT_H_

#include <stdio.h>

#include "bench/common/error.h"

typedef struct bench_column {
  const char *title;
  int width;  // Negative aligns to the left.
} bench_column;

typedef struct bench_cell {
  char text[256];
} bench_cell;

// A further JSON field: `text` if there is one, otherwise `number`.
typedef struct bench_field {
  const char *key;
  const char *text;
  double number;
} bench_field;

// A number that is not finite is shown as absent.
typedef struct bench_result {
  const char *name;
  const char *unit;
  bool higher_is_better;
  double ours;
  double peer;
  const char *peer_name;  // NULL when there is no peer.
  bool correct;
  const bench_field *fields;
  size_t field_count;
} bench_result;

typedef struct bench_report {
  FILE *out;
  bool json;
  const char *device;
  const char *driver;
  const bench_column *columns;
  size_t column_count;
  bool has_titles;                // The table's titles have been printed.
  bool failed;                    // Some result was not correct.
  struct bench_tracker *tracker;  // Gets every result too. May be NULL.
} bench_report;

// Above 1 when ours is better, and NAN with no peer.
double bench_result_ratio(const bench_result *result);

bench_cell bench_cell_text(const char *text);
bench_cell bench_cell_number(double number, int decimals, const char *suffix);
bench_cell bench_cell_format(const char *format, ...) BENCH_PRINTF(1);

struct json_t;
void bench_fields_add(struct json_t *object, const bench_field *fields, size_t count);

// A new JSON object. A NULL device or driver is left out.
struct json_t *bench_result_json(const bench_result *result, const char *device,
                                 const char *driver);

// The table shows `cells`, one for each column, if there are any; JSON shows `result`.
void bench_report_add(bench_report *report, const bench_result *result, const bench_cell *cells);

// Where text for people goes: standard error when the output is JSON.
FILE *bench_report_notes(const bench_report *report);

// Prints one line there.
void bench_report_note(const bench_report *report, const char *format, ...) BENCH_PRINTF(2);

#endif  // BENCH_COMMON_REPORT_H_
