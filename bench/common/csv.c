#include "bench/common/csv.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bench/common/file.h"

enum { MAX_FIELDS = 256, MAX_TITLE_LINES = 100 };

typedef struct cursor {
  const char *at;
  size_t line;
} cursor;

typedef struct reader {
  const char *const *columns;
  size_t column_count;

  cursor next;
  char separator;
  size_t positions[BENCH_CSV_MAX_COLUMNS];  // Of each wanted column in a row.
  size_t header_width;

  // The last record. `storage` is as long as the file, so any record fits.
  char *storage;
  const char *fields[MAX_FIELDS];
  size_t width;  // Up to the last field that is not empty.
} reader;

static void join(const char *const *words, size_t count, char *out_text, size_t size) {
  size_t used = 0;
  for (size_t i = 0; i < count && used < size; ++i) {
    used += snprintf(out_text + used, size - used, "%s%s", i ? ", " : "", words[i]);
  }
}

static bool is_space(char c) { return c == ' ' || c == '\t'; }

static bool at_field_end(const reader *csv) {
  const char c = *csv->next.at;
  return c == 0 || c == '\n' || c == csv->separator;
}

static void skip_spaces(reader *csv) {
  while (is_space(*csv->next.at) && !at_field_end(csv)) ++csv->next.at;
}

static void skip_line(cursor *position) {
  position->at += strcspn(position->at, "\n");
  if (*position->at) ++position->at;
  ++position->line;
}

// Copies the field at the cursor to `*out`, and moves both to its end.
static bool copy_field(reader *csv, char **out, bench_error *error) {
  cursor *next = &csv->next;
  skip_spaces(csv);
  if (*next->at != '"') {
    while (!at_field_end(csv)) *(*out)++ = *next->at++;
    return true;
  }
  for (++next->at; next->at[0] != '"' || next->at[1] == '"'; ++next->at) {
    if (!*next->at) return bench_refuse(error, "a quote is never closed");
    if (*next->at == '\n') ++next->line;
    if (*next->at == '"') ++next->at;
    *(*out)++ = *next->at;
  }
  ++next->at;
  skip_spaces(csv);
  return at_field_end(csv) || bench_refuse(error, "text follows a closing quote");
}

static bool read_record(reader *csv, bench_error *error) {
  char *out = csv->storage;
  csv->width = 0;
  for (size_t index = 0;; ++index, ++csv->next.at) {
    char *field = out;
    if (!copy_field(csv, &out, error)) return false;
    while (out > field && is_space(out[-1])) --out;
    *out++ = 0;
    while (is_space(*field)) ++field;
    if (index < MAX_FIELDS) csv->fields[index] = field;
    if (*field) csv->width = index + 1;
    if (*csv->next.at != csv->separator) break;
  }
  skip_line(&csv->next);
  return csv->width <= MAX_FIELDS || bench_refuse(error, "more than %d fields", MAX_FIELDS);
}

// The first field from `start` on that equals `name`, or the record's width.
static size_t find_field(const reader *csv, const char *name, size_t start) {
  while (start < csv->width && strcasecmp(csv->fields[start], name) != 0) ++start;
  return start;
}

// Takes the last record as the header, and counts the wanted columns in it.
static size_t match_columns(reader *csv, const char **out_missing) {
  size_t found = 0;
  for (size_t i = csv->column_count; i-- > 0;) {
    csv->positions[i] = find_field(csv, csv->columns[i], 0);
    if (csv->positions[i] < csv->width) {
      ++found;
    } else {
      *out_missing = csv->columns[i];
    }
  }
  csv->header_width = csv->width;
  return found;
}

static bool check_header(const reader *csv, size_t line, bench_error *error) {
  for (size_t i = 0; i < csv->column_count; ++i) {
    if (find_field(csv, csv->columns[i], csv->positions[i] + 1) < csv->width) {
      return bench_refuse(error, "line %zu: the column '%s' appears twice", line, csv->columns[i]);
    }
  }
  return true;
}

// The header decides the separator. If there is none, the closest line explains what is missing.
static bool find_header(reader *csv, bench_error *error) {
  char wanted[256] = "";
  join(csv->columns, csv->column_count, wanted, sizeof(wanted));
  bench_refuse(error, "found no header with the columns %s", wanted);
  size_t most_found = 0;
  for (cursor start = csv->next; *start.at && start.line <= MAX_TITLE_LINES; skip_line(&start)) {
    for (const char *separator = ",;\t|"; *separator; ++separator) {
      csv->next = start;
      csv->separator = *separator;
      bench_error not_a_header;
      if (!read_record(csv, &not_a_header)) continue;
      const char *missing = "";
      const size_t found = match_columns(csv, &missing);
      if (found == csv->column_count) return check_header(csv, start.line, error);
      if (found <= most_found) continue;
      most_found = found;
      bench_refuse(error, "line %zu: the header has no column '%s'; it needs %s", start.line,
                   missing, wanted);
    }
  }
  return false;
}

static bool visit_record(const reader *csv, bench_csv_visitor visit, void *context,
                         bench_error *error) {
  if (csv->width == 0) return true;
  if (csv->width > csv->header_width) {
    return bench_refuse(error, "the row has %zu fields, but the header has %zu", csv->width,
                        csv->header_width);
  }
  const char *fields[BENCH_CSV_MAX_COLUMNS];
  bool repeats_header = true;
  for (size_t i = 0; i < csv->column_count; ++i) {
    fields[i] = csv->positions[i] < csv->width ? csv->fields[csv->positions[i]] : "";
    repeats_header &= strcasecmp(fields[i], csv->columns[i]) == 0;
  }
  return repeats_header || visit(context, fields, error);
}

// Without the space it may be a spreadsheet's error, such as #N/A, in a row that must not vanish.
static bool at_comment(const char *line) {
  line += strspn(line, " ");
  return line[0] == '#' && (line[1] == ' ' || line[1] == '\n' || line[1] == 0);
}

static bool read_rows(reader *csv, bench_csv_visitor visit, void *context, bench_error *error) {
  while (*csv->next.at) {
    const size_t line = csv->next.line;
    if (at_comment(csv->next.at)) {
      skip_line(&csv->next);
    } else if (!read_record(csv, error) || !visit_record(csv, visit, context, error)) {
      return bench_refuse_within(error, "line %zu", line);
    }
  }
  return true;
}

bool bench_csv_read(const char *path, const char *const *columns, size_t column_count,
                    bench_csv_visitor visit, void *context, bench_error *error) {
  assert(column_count <= BENCH_CSV_MAX_COLUMNS);
  char *text = bench_file_read_text(path, error);
  if (!text) return bench_refuse_within(error, "%s", path);
  reader csv = {.columns = columns,
                .column_count = column_count,
                .next = {text, 1},
                .storage = bench_alloc(strlen(text) + 1, 1)};
  const bool ok = find_header(&csv, error) && read_rows(&csv, visit, context, error);
  free(csv.storage);
  free(text);
  return ok || bench_refuse_within(error, "%s", path);
}

static bool is_zero_fraction(const char *text) {
  if (*text != '.' && *text != ',') return false;
  const size_t zeros = strspn(text + 1, "0");
  return zeros != 3 && text[1 + zeros] == 0;
}

bool bench_parse_number(const char *name, const char *text, uint64_t max, uint64_t *out_value,
                        bench_error *error) {
  if (!*text) return bench_refuse(error, "%s has no value", name);
  const char *digits = text + (*text == '+');
  const size_t length = strspn(digits, "0123456789");
  if (length == 0 || (digits[length] && !is_zero_fraction(digits + length))) {
    return bench_refuse(error, "%s is '%.40s', but must be a whole number from 0, in digits only",
                        name, text);
  }
  uint64_t value = 0;
  for (size_t i = 0; i < length; ++i) {
    if (__builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, digits[i] - '0', &value) || value > max) {
      return bench_refuse(error, "%s is %.40s, but must be at most %" PRIu64, name, text, max);
    }
  }
  *out_value = value;
  return true;
}

bool bench_parse_choice(const char *name, const char *text, const char *const *choices,
                        size_t choice_count, size_t *out_index, bench_error *error) {
  for (size_t i = 0; i < choice_count; ++i) {
    if (strcasecmp(text, choices[i]) != 0) continue;
    *out_index = i;
    return true;
  }
  char allowed[512] = "";
  join(choices, choice_count, allowed, sizeof(allowed));
  return bench_refuse(error, "%s is '%.40s', but must be one of %s", name, text, allowed);
}
