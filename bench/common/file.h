// The files that a user names on the command line, and those that come with a program.
#ifndef BENCH_COMMON_FILE_H_
#define BENCH_COMMON_FILE_H_

#include <stdio.h>

#include "bench/common/error.h"

#define BENCH_FILE_LIMIT_MIB 64

// The path as seen from where the user typed it, which `bazel run` leaves. The caller frees it.
char *bench_file_resolve(const char *path);

// The absolute path of one of the program's own data files, in a bundle or among Bazel's runfiles,
// given its path in the repository. The caller frees it. NULL means refused.
char *bench_file_find_data(const char *path, bench_error *error);

// The file's name without its folder and extension. The caller frees it.
char *bench_file_stem(const char *path);

// Reads a text file, in UTF-8 or UTF-16, as UTF-8 with no byte order mark and "\n" for every line
// ending. The caller frees the text. NULL means refused, and the message does not name the file.
char *bench_file_read_text(const char *path, bench_error *error);

// Ends the program if a stream that needs only memory could not be made.
__attribute__((returns_nonnull)) FILE *bench_require_stream(FILE *stream);

#endif  // BENCH_COMMON_FILE_H_
