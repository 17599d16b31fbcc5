// Errors. Bad input is returned to the caller as a message; any other failure ends the program.
#ifndef BENCH_COMMON_ERROR_H_
#define BENCH_COMMON_ERROR_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BENCH_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#define BENCH_COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { BENCH_EXIT_FAILED = 1, BENCH_EXIT_USAGE = 2 };

typedef struct bench_error {
  char message[1024];
} bench_error;

// Both return false, for `return bench_refuse(...)`. The second puts its text before the message.
bool bench_refuse(bench_error *error, const char *format, ...) BENCH_PRINTF(2);
bool bench_refuse_within(bench_error *error, const char *format, ...) BENCH_PRINTF(2);

// Both print one line on standard error, after the program's name.
void bench_warn(const char *format, ...) BENCH_PRINTF(1);
__attribute__((noreturn)) void bench_exit(int code, const char *format, ...) BENCH_PRINTF(2);

// Neither returns NULL, even for zero bytes. Only the first zeroes the memory.
__attribute__((returns_nonnull)) void *bench_alloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *bench_resize(void *memory, size_t count, size_t size);

#endif  // BENCH_COMMON_ERROR_H_
