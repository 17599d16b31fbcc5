#include "bench/common/report.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "bench/common/progress.h"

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

// The length of the valid UTF-8 character at `text`, or 0.
static size_t utf8_length(const unsigned char *text) {
  const unsigned lead = text[0];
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

// A case may be named after a file, whose name can hold any bytes.
static void print_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    const size_t length = utf8_length(at);
    if (length == 0 || *at < ' ') {
      fprintf(out, "\\u%04x", length ? *at : 0xfffd);
    } else {
      if (*at == '"' || *at == '\\') fputc('\\', out);
      fwrite(at, 1, length, out);
    }
    at += length ? length : 1;
  }
  fputc('"', out);
}

static void print_fields(FILE *out, const bench_field *fields, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    fprintf(out, ", \"%s\": ", fields[i].key);
    if (fields[i].text) {
      print_string(out, fields[i].text);
    } else if (isfinite(fields[i].number)) {
      fprintf(out, "%.6g", fields[i].number);
    } else {
      fputs("null", out);
    }
  }
}

static void print_json(const bench_report *report, const bench_result *result) {
  const bench_field fields[] = {
      {"device", report->device, NAN},       {"unit", result->unit, NAN},
      {"ours", NULL, result->ours},          {"peer", NULL, result->peer_name ? result->peer : NAN},
      {"peer_name", result->peer_name, NAN}, {"ratio", NULL, bench_result_ratio(result)},
  };
  const bench_field driver = {"driver", report->driver, NAN};
  fputs("{\"case\": ", report->out);
  print_string(report->out, result->name);
  print_fields(report->out, fields, BENCH_COUNT(fields));
  fprintf(report->out, ", \"correct\": %s", result->correct ? "true" : "false");
  print_fields(report->out, &driver, 1);
  print_fields(report->out, result->fields, result->field_count);
  fputs("}\n", report->out);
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
    print_json(report, result);
  } else {
    if (report->rows == 0) {
      fputc('\n', report->out);
      print_row(report, NULL, "check");
    }
    print_row(report, cells, result->correct ? "ok" : "WRONG");
  }
  ++report->rows;
  report->failed |= !result->correct;
  if (fflush(report->out) != 0) {
    bench_exit(BENCH_EXIT_FAILED, "cannot write the results: %s", strerror(errno));
  }
}

void bench_report_note(const bench_report *report, const char *format, ...) {
  FILE *out = report->json ? stderr : report->out;
  bench_progress_clear();
  va_list arguments;
  va_start(arguments, format);
  vfprintf(out, format, arguments);
  va_end(arguments);
  fputc('\n', out);
  fflush(out);
}
