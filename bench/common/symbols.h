// Loads a peer's library at run time, so that a benchmark also starts where it is missing.
#ifndef BENCH_COMMON_SYMBOLS_H_
#define BENCH_COMMON_SYMBOLS_H_

#include "bench/common/error.h"

typedef struct bench_symbol {
  const char *name;
  void *slot;     // The function pointer to set.
  bool optional;  // If so, a missing function becomes NULL.
} bench_symbol;

// Takes the functions from the first of `files` that opens. The library stays loaded for good.
bool bench_symbols_load(const char *const *files, size_t file_count, const bench_symbol *symbols,
                        size_t symbol_count, bench_error *error);

#endif  // BENCH_COMMON_SYMBOLS_H_
