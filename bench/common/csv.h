// Reads CSV as people and spreadsheets write it; docs/benchmarks.md lists what is accepted.
#ifndef BENCH_COMMON_CSV_H_
#define BENCH_COMMON_CSV_H_

#include "bench/common/error.h"

enum { BENCH_CSV_MAX_COLUMNS = 16 };

// Gets one row's fields, trimmed and unquoted, in the order of the wanted columns. A refusal gives
// only the cause: the reader adds the file and the line.
typedef bool (*bench_csv_visitor)(void *context, const char *const *fields, bench_error *error);

// Finds the header that has all of `columns`, and visits each row below it.
bool bench_csv_read(const char *path, const char *const *columns, size_t column_count,
                    bench_csv_visitor visit, void *context, bench_error *error);

// A whole number from 0 to `max`. "64.0" is accepted, but not "64.000", which may mean 64000.
bool bench_parse_number(const char *name, const char *text, uint64_t max, uint64_t *out_value,
                        bench_error *error);

// The index of `text` among `choices`, in any letter case.
bool bench_parse_choice(const char *name, const char *text, const char *const *choices,
                        size_t choice_count, size_t *out_index, bench_error *error);

#endif  // BENCH_COMMON_CSV_H_
