// The commands of a list. Each kind says how the library records it, and what it does to the model.
#ifndef BENCH_STRESS_COMMANDS_H_
#define BENCH_STRESS_COMMANDS_H_

#include "bench/stress/sources.h"

// A set of the nodes of one round: bit n stands for node n.
typedef uint64_t stress_nodes;

typedef struct stress_buffer {
  tl_buffer *handle;
  uint64_t size;
  uint8_t *model;  // What it holds once every command generated so far has run.
  uint64_t number;
  stress_source source;
  bool written;                  // All of it has been, so the model knows its bytes.
  bool temporary;                // Of one list.
  bool unordered;                // Its users keep to ranges of their own, and need no waits.
  size_t home;                   // The queue of its alloc.
  stress_nodes writer, readers;  // The last write of this round, and the reads since.
} stress_buffer;

typedef struct stress_place {
  stress_buffer *buffer;
  uint64_t offset;
} stress_place;

static inline uint8_t *stress_model_at(stress_place place) {
  return place.buffer->model + place.offset;
}

typedef struct stress_command stress_command;

typedef struct stress_command_kind {
  tl_status (*record)(tl_list *list, const stress_command *command);
  void (*apply)(const stress_command *command);  // NULL if it changes no bytes.
} stress_command_kind;

// It is ordered as a write of `target` and a read of `sources`, any of which may have no buffer.
struct stress_command {
  const stress_command_kind *kind;
  stress_place target;
  stress_place sources[2];
  uint64_t size;
  tl_rows
      rows;  // Of a pitched transfer, in place of the size. Neither pitch is 0 unless the width is.
  union {
    struct {
      uint8_t bytes[4];
      size_t size;
    } pattern;
    const uint8_t *host_source;
    struct {
      uint8_t *actual, *expected;  // The second may be NULL.
    } host_target;
    // Packed, with an f32 result. Every input is an integer below STRESS_INTEGER_LIMIT.
    struct {
      uint64_t m, n, k;
      tl_type type;
      tl_layout layouts[2];
      bool accumulate;
    } matmul;
    struct {
      stress_rig *rig;
      uint32_t salt;
    } own;
    uint64_t duration_ns;
    tl_prefetch_target prefetch;
  };
};

extern const stress_command_kind stress_free, stress_fill, stress_copy, stress_upload,
    stress_upload_borrowed, stress_download, stress_matmul, stress_delay, stress_prefetch,
    stress_copy_rows, stress_upload_rows, stress_upload_rows_borrowed, stress_download_rows;

// From the first byte of the first row to the last of the last.
static inline uint64_t stress_span(const tl_rows *rows, uint64_t pitch) {
  return rows->rows && rows->width ? (rows->rows - 1) * pitch + rows->width : 0;
}

#endif  // BENCH_STRESS_COMMANDS_H_
