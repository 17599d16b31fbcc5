#include "bench/common/history.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/common/file.h"

static double number_of(const json_t *object, const char *key) {
  const json_t *value = json_object_get(object, key);
  return json_is_number(value) ? json_number_value(value) : NAN;
}

static char *string_of(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  if (!text) text = "";
  return memcpy(bench_alloc(strlen(text) + 1, 1), text, strlen(text));
}

static bool is_result(const json_t *item) {
  const json_t *ours = json_object_get(item, "ours");
  return json_is_string(json_object_get(item, "case")) &&
         json_is_string(json_object_get(item, "unit")) &&
         json_is_boolean(json_object_get(item, "correct")) &&
         json_is_boolean(json_object_get(item, "higher_is_better")) &&
         (json_is_number(ours) || json_is_null(ours));
}

static bool check_run(const json_t *run, bench_error *error) {
  static const char *const kStrings[] = {"card", "driver", "program", "mode"};
  if (!run) return bench_refuse(error, "it is not valid JSON");
  if (number_of(run, "version") != BENCH_HISTORY_VERSION) {
    return bench_refuse(error, "it has no known \"version\"");
  }
  for (size_t i = 0; i < BENCH_COUNT(kStrings); ++i) {
    if (!json_is_string(json_object_get(run, kStrings[i]))) {
      return bench_refuse(error, "it has no \"%s\"", kStrings[i]);
    }
  }
  const json_t *results = json_object_get(run, "results");
  if (!json_is_array(results)) return bench_refuse(error, "it has no \"results\"");
  for (size_t i = 0; i < json_array_size(results); ++i) {
    if (!is_result(json_array_get(results, i))) {
      return bench_refuse(error,
                          "a result lacks its case, unit, higher_is_better, ours or correct");
    }
  }
  return true;
}

// NULL if the text is not JSON.
static json_t *parse(const char *text, size_t size) {
  return json_loadb(text, size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
}

static bool add_run(bench_history *history, const json_t *object, bench_error *error) {
  if (!check_run(object, error)) return false;
  const json_t *results = json_object_get(object, "results");
  const bench_run run = {.time = string_of(object, "time"),
                         .commit = string_of(object, "commit"),
                         .card = string_of(object, "card"),
                         .driver = string_of(object, "driver"),
                         .program = string_of(object, "program"),
                         .mode = string_of(object, "mode"),
                         .figures = bench_alloc(json_array_size(results), sizeof(bench_figure)),
                         .count = json_array_size(results)};
  for (size_t i = 0; i < run.count; ++i) {
    const json_t *item = json_array_get(results, i);
    run.figures[i] = (bench_figure){
        .name = string_of(item, "case"),
        .unit = string_of(item, "unit"),
        .peer_name = string_of(item, "peer_name"),
        .throughput_unit = string_of(item, "throughput_unit"),
        .ours = number_of(item, "ours"),
        .peer = number_of(item, "peer"),
        .throughput = number_of(item, "throughput"),
        .higher_is_better = json_is_true(json_object_get(item, "higher_is_better")),
        .correct = json_is_true(json_object_get(item, "correct")),
    };
  }
  history->runs = bench_resize(history->runs, history->count + 1, sizeof(bench_run));
  history->runs[history->count++] = run;
  return true;
}

bool bench_history_add(bench_history *history, const char *line, bench_error *error) {
  json_t *object = parse(line, strlen(line));
  const bool ok = add_run(history, object, error);
  json_decref(object);
  return ok;
}

// Takes a lock, which lasts until the file is closed, where the file system has locks.
static int open_locked(const char *path, int flags, int lock, bench_error *error) {
  char *resolved = bench_file_resolve(path);
  const int file = open(resolved, flags | O_CLOEXEC | O_NONBLOCK, 0666);
  if (file < 0) bench_refuse(error, "cannot open %s: %s", path, strerror(errno));
  free(resolved);
  if (file < 0) return -1;
  struct stat status;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(file);
    bench_refuse(error, "%s is not a regular file", path);
    return -1;
  }
  flock(file, lock);
  return file;
}

// A file with no whole run is still a history if its first run was cut short.
static bool begins_like_a_run(const char *text) {
  static const char kStart[] = "{\"version\"";
  const size_t length = strcspn(text, "\r\n");
  return length && strncmp(text, kStart, length < strlen(kStart) ? length : strlen(kStart)) == 0;
}

// Warnings wait in `damage`, since another kind of file deserves one message and not one a line.
static bool read_lines(FILE *file, const char *path, bench_history *history, FILE *damage,
                       bench_error *error) {
  char *line = NULL;
  size_t capacity = 0;
  ssize_t size = 0;
  bool ok = true, blank = true, ours = false;
  for (size_t number = 1; ok && (size = getline(&line, &capacity, file)) > 0; ++number) {
    const char *text = line + (strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    text += strspn(text, " \t\r\n");
    if (text == line + size) continue;
    ours |= blank && begins_like_a_run(text);
    blank = false;
    json_t *object = parse(text, line + size - text);
    const double version = number_of(object, "version");
    bench_error cause;
    if (version > BENCH_HISTORY_VERSION) {
      ok = bench_refuse(error,
                        "%s, line %zu: format version %g needs a newer Tideline; this one "
                        "reads up to version %d",
                        path, number, version, BENCH_HISTORY_VERSION);
    } else if (!add_run(history, object, &cause)) {
      fprintf(damage, "line %zu is damaged, and is skipped: %s\n", number, cause.message);
    }
    json_decref(object);
  }
  if (ok && ferror(file)) ok = bench_refuse(error, "cannot read %s: %s", path, strerror(errno));
  free(line);
  if (ok && !blank && !ours && history->count == 0) {
    return bench_refuse(error, "%s is not a history file: none of its lines is a run", path);
  }
  return ok;
}

bool bench_history_read(const char *path, bench_history *history, bench_error *error) {
  const int descriptor = open_locked(path, O_RDONLY, LOCK_SH, error);
  if (descriptor < 0) return false;
  char *warnings = NULL;
  size_t size = 0;
  FILE *file = bench_require_stream(fdopen(descriptor, "r"));
  FILE *damage = bench_require_stream(open_memstream(&warnings, &size));
  const bool ok = read_lines(file, path, history, damage, error);
  fclose(file);
  fclose(damage);
  for (char *rest = warnings; ok && rest && *rest;) bench_warn("%s, %s", path, strsep(&rest, "\n"));
  free(warnings);
  return ok;
}

static bool write_all(int file, const char *text) {
  for (ssize_t written = 0; *text; text += written) {
    written = write(file, text, strlen(text));
    if (written < 0) return false;
  }
  return true;
}

static bool append_locked(int file, const char *line, bench_error *error) {
  const off_t size = lseek(file, 0, SEEK_END);
  char last = '\n';
  if (size < 0 || (size > 0 && pread(file, &last, 1, size - 1) != 1)) {
    return bench_refuse(error, "%s", strerror(errno));
  }
  // A last line that was cut short must not swallow the new one.
  if ((last == '\n' || write_all(file, "\n")) && write_all(file, line) && fsync(file) == 0) {
    return true;
  }
  const int cause = errno;
  return bench_refuse(error, "%s%s", strerror(cause),
                      ftruncate(file, size) == 0 ? "" : "; its last line may be damaged");
}

bool bench_history_append(const char *path, const char *line, bench_error *error) {
  const int file = open_locked(path, O_RDWR | O_APPEND | O_CREAT, LOCK_EX, error);
  if (file < 0) return false;
  const bool ok = !*line || append_locked(file, line, error);
  close(file);
  return ok || bench_refuse_within(error, "cannot add the run to %s", path);
}

void bench_history_free(bench_history *history) {
  for (size_t i = 0; i < history->count; ++i) {
    bench_run *run = &history->runs[i];
    for (size_t j = 0; j < run->count; ++j) {
      free(run->figures[j].name);
      free(run->figures[j].unit);
      free(run->figures[j].peer_name);
      free(run->figures[j].throughput_unit);
    }
    void *owned[] = {run->time,    run->commit, run->card,   run->driver,
                     run->program, run->mode,   run->figures};
    for (size_t j = 0; j < BENCH_COUNT(owned); ++j) free(owned[j]);
  }
  free(history->runs);
  *history = (bench_history){0};
}

bool bench_runs_compare(const bench_run *a, const bench_run *b) {
  return strcmp(a->program, b->program) == 0 && strcmp(a->card, b->card) == 0 &&
         strcmp(a->driver, b->driver) == 0 && strcmp(a->mode, b->mode) == 0;
}

const bench_figure *bench_run_find(const bench_run *run, const char *name) {
  for (size_t i = 0; i < run->count; ++i) {
    const bench_figure *figure = &run->figures[i];
    if (figure->correct && isnormal(figure->ours) && figure->ours > 0 &&
        strcmp(figure->name, name) == 0) {
      return figure;
    }
  }
  return NULL;
}

double bench_figure_ratio(const bench_figure *figure) {
  const double ratio =
      bench_figure_score(figure, figure->ours) / bench_figure_score(figure, figure->peer);
  return isfinite(ratio) && ratio > 0 ? ratio : NAN;
}
