// One line of progress on standard error, shown only when that is a terminal.
#ifndef BENCH_COMMON_PROGRESS_H_
#define BENCH_COMMON_PROGRESS_H_

void bench_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Call it before any other output.
void bench_progress_clear(void);

#endif  // BENCH_COMMON_PROGRESS_H_
