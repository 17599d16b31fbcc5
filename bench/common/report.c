#include "bench/common/report.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "bench/common/json.h"
#include "bench/common/progress.h"
#include "bench/common/tracker.h"

double bench_result_ratio(const bench_result *result) {
  if (!result->peer_name) return NAN;
  return result->higher_is_better ? result->ours / result->peer : result->peer / result->ours;
}

bench_cell bench_cell_text(const char *text) {
  bench_cell cell;
  snprintf(cell.text, sizeof(cell.text), "%s", text ? text : "-");
  return cell;
}

bench_cell bench_cell_number(double number, int decimals, const char *suffix) {
  if (!isfinite(number)) return bench_cell_text(NULL);
  bench_cell cell;
  snprintf(cell.text, sizeof(cell.text), "%.*f%s%s", decimals, number, *suffix ? " " : "", suffix);
  return cell;
}

bench_cell bench_cell_format(const char *format, ...) {
  bench_cell cell;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cell.text, sizeof(cell.text), format, arguments);
  va_end(arguments);
  return cell;
}

void bench_fields_print(FILE *out, const bench_field *fields, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    fprintf(out, ", \"%s\": ", fields[i].key);
    if (fields[i].text) {
      bench_json_print_string(out, fields[i].text);
    } else if (isfinite(fields[i].number)) {
      fprintf(out, "%.6g", fields[i].number);
    } else {
      fputs("null", out);
    }
  }
}

void bench_result_print(FILE *out, const bench_result *result, const char *device,
                        const char *driver) {
  const bench_field fields[] = {
      {"unit", result->unit, NAN},
      {"ours", NULL, result->ours},
      {"peer", NULL, result->peer_name ? result->peer : NAN},
      {"peer_name", result->peer_name, NAN},
      {"ratio", NULL, bench_result_ratio(result)},
  };
  fputs("{\"case\": ", out);
  bench_json_print_string(out, result->name);
  if (device) bench_fields_print(out, &(bench_field){"device", device, NAN}, 1);
  bench_fields_print(out, fields, BENCH_COUNT(fields));
  fprintf(out, ", \"correct\": %s", result->correct ? "true" : "false");
  if (driver) bench_fields_print(out, &(bench_field){"driver", driver, NAN}, 1);
  fprintf(out, ", \"higher_is_better\": %s", result->higher_is_better ? "true" : "false");
  bench_fields_print(out, result->fields, result->field_count);
  fputc('}', out);
}

// Prints the titles when there are no cells.
static void print_row(const bench_report *report, const bench_cell *cells, const char *verdict) {
  for (size_t i = 0; i < report->column_count; ++i) {
    const bench_column *column = &report->columns[i];
    fprintf(report->out, "%*s  ", column->width, cells ? cells[i].text : column->title);
  }
  fprintf(report->out, "%s\n", verdict);
}

void bench_report_add(bench_report *report, const bench_result *result, const bench_cell *cells) {
  bench_progress_clear();
  if (report->json) {
    bench_result_print(report->out, result, report->device, report->driver);
    fputc('\n', report->out);
  } else if (cells) {
    if (!report->has_titles) {
      report->has_titles = true;
      fputc('\n', report->out);
      print_row(report, NULL, "check");
    }
    print_row(report, cells, result->correct ? "ok" : "WRONG");
  }
  if (report->tracker) bench_tracker_add(report->tracker, result);
  report->failed |= !result->correct;
  if (fflush(report->out) != 0) {
    bench_exit(BENCH_EXIT_FAILED, "cannot write the results: %s", strerror(errno));
  }
}

FILE *bench_report_notes(const bench_report *report) { return report->json ? stderr : report->out; }

void bench_report_note(const bench_report *report, const char *format, ...) {
  FILE *out = bench_report_notes(report);
  bench_progress_clear();
  va_list arguments;
  va_start(arguments, format);
  vfprintf(out, format, arguments);
  va_end(arguments);
  fputc('\n', out);
  fflush(out);
}
