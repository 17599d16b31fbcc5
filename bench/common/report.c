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

void bench_fields_add(json_t *object, const bench_field *fields, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const bench_field *field = &fields[i];
    json_object_set_new(
        object, field->key,
        field->text ? bench_json_string(field->text) : bench_json_number(field->number));
  }
}

json_t *bench_result_json(const bench_result *result, const char *device, const char *driver) {
  const bench_field fields[] = {
      {"unit", result->unit, NAN},
      {"ours", NULL, result->ours},
      {"peer", NULL, result->peer_name ? result->peer : NAN},
      {"peer_name", result->peer_name, NAN},
      {"ratio", NULL, bench_result_ratio(result)},
  };
  json_t *object = json_object();
  json_object_set_new(object, "case", bench_json_string(result->name));
  if (device) json_object_set_new(object, "device", bench_json_string(device));
  bench_fields_add(object, fields, BENCH_COUNT(fields));
  json_object_set_new(object, "correct", json_boolean(result->correct));
  if (driver) json_object_set_new(object, "driver", bench_json_string(driver));
  json_object_set_new(object, "higher_is_better", json_boolean(result->higher_is_better));
  bench_fields_add(object, result->fields, result->field_count);
  return object;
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
    json_t *object = bench_result_json(result, report->device, report->driver);
    json_dumpf(object, report->out, BENCH_JSON_FORMAT);
    json_decref(object);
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
