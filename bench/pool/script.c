#include "bench/pool/script.h"

#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "bench/common/csv.h"
#include "bench/common/random.h"

// The array doubles whenever its count reaches a power of two.
static void append(pool_steps *steps, pool_step step) {
  if ((steps->count & (steps->count - 1)) == 0) {
    steps->items = bench_resize(steps->items, steps->count ? 2 * steps->count : 1, sizeof(step));
  }
  steps->items[steps->count++] = step;
}

void pool_script_free(pool_script *script) {
  free(script->opening.items);
  free(script->body.items);
  free(script->closing.items);
  *script = (pool_script){0};
}

// ---- Traces ----

enum { COLUMN_OP, COLUMN_ID, COLUMN_BYTES };
enum { OP_ALLOC, OP_FREE };
static const char *const kColumns[] = {"op", "id", "bytes"};
static const char *const kOps[] = {"alloc", "free"};

typedef struct live_block {
  uint64_t id, bytes;
  uint32_t slot;
} live_block;

typedef struct reader {
  pool_script *script;
  void *live;  // A tsearch() tree of live_block, by id.
  uint64_t live_bytes;
  pool_steps vacant;  // The frees whose slots have not been taken again.
} reader;

static int compare_ids(const void *left, const void *right) {
  const uint64_t a = ((const live_block *)left)->id;
  const uint64_t b = ((const live_block *)right)->id;
  return (a > b) - (a < b);
}

static bool add_alloc(reader *trace, live_block block, bench_error *error) {
  pool_script *script = trace->script;
  if (__builtin_add_overflow(trace->live_bytes, block.bytes, &trace->live_bytes)) {
    return bench_refuse(error, "the live blocks add up to more than 2^64 bytes");
  }
  if (trace->live_bytes > script->peak_bytes) script->peak_bytes = trace->live_bytes;
  block.slot =
      trace->vacant.count ? trace->vacant.items[--trace->vacant.count].slot : script->slots++;
  live_block *kept = bench_alloc(1, sizeof(block));
  *kept = block;
  if (!tsearch(kept, &trace->live, compare_ids)) bench_exit(BENCH_EXIT_FAILED, "out of memory");
  append(&script->body, (pool_step){.bytes = block.bytes, .slot = block.slot});
  return true;
}

static void add_free(reader *trace, live_block *block) {
  const pool_step step = {.slot = block->slot, .frees = true};
  append(&trace->script->body, step);
  append(&trace->vacant, step);
  trace->live_bytes -= block->bytes;
  tdelete(block, &trace->live, compare_ids);
  free(block);
}

static bool add_row(void *context, const char *const *fields, bench_error *error) {
  reader *trace = context;
  size_t op = 0;
  live_block row = {0};
  if (!bench_parse_choice("op", fields[COLUMN_OP], kOps, BENCH_COUNT(kOps), &op, error) ||
      !bench_parse_number("id", fields[COLUMN_ID], UINT64_MAX, &row.id, error) ||
      !bench_parse_number("bytes", fields[COLUMN_BYTES], INT64_MAX, &row.bytes, error)) {
    return false;
  }
  live_block **found = tfind(&row, &trace->live, compare_ids);
  if (op == OP_ALLOC) {
    if (!found) return add_alloc(trace, row, error);
    return bench_refuse(error, "id %" PRIu64 " is allocated again before its free", row.id);
  }
  if (!found) {
    return bench_refuse(
        error, "id %" PRIu64 " is freed, but was never allocated or is already free", row.id);
  }
  if ((*found)->bytes != row.bytes) {
    return bench_refuse(
        error, "id %" PRIu64 " is freed with %" PRIu64 " bytes, but was allocated with %" PRIu64,
        row.id, row.bytes, (*found)->bytes);
  }
  add_free(trace, *found);
  return true;
}

bool pool_script_read(const char *path, pool_script *out_script, bench_error *error) {
  *out_script = (pool_script){0};
  reader trace = {.script = out_script};
  bool ok = bench_csv_read(path, kColumns, BENCH_COUNT(kColumns), add_row, &trace, error);
  while (trace.live) add_free(&trace, *(live_block **)trace.live);
  free(trace.vacant.items);
  if (ok && out_script->body.count == 0) {
    ok = bench_refuse(error, "%s: no rows follow the header", path);
  }
  if (!ok) pool_script_free(out_script);
  return ok;
}

// ---- Churn ----

static pool_step draw_alloc(const pool_churn *churn, uint32_t slot, uint64_t *random) {
  const double fraction = (double)(bench_random(random) >> 11) * 0x1p-53;
  const double least = (double)churn->min_bytes;
  return (pool_step){.bytes = (uint64_t)(least * pow((double)churn->max_bytes / least, fraction)),
                     .slot = slot};
}

// The second run of the body starts from other sizes than the first, and all later ones repeat it.
static uint64_t find_peak(const pool_script *script) {
  const pool_steps parts[] = {script->opening, script->body, script->body};
  uint64_t *sizes = bench_alloc(script->slots, sizeof(uint64_t));
  uint64_t live = 0;
  uint64_t peak = 0;
  for (size_t part = 0; part < BENCH_COUNT(parts); ++part) {
    for (size_t i = 0; i < parts[part].count; ++i) {
      const pool_step *step = &parts[part].items[i];
      live = live - sizes[step->slot] + step->bytes;
      sizes[step->slot] = step->bytes;
      if (live > peak) peak = live;
    }
  }
  free(sizes);
  return peak;
}

pool_script pool_script_draw(const pool_churn *churn, uint64_t seed) {
  pool_script script = {.slots = churn->live_blocks};
  for (uint32_t slot = 0; slot < script.slots; ++slot) {
    append(&script.opening, draw_alloc(churn, slot, &seed));
    append(&script.closing, (pool_step){.slot = slot, .frees = true});
  }
  for (size_t i = 0; script.slots && i < churn->pairs; ++i) {
    const uint32_t slot = (uint32_t)(bench_random(&seed) % script.slots);
    append(&script.body, (pool_step){.slot = slot, .frees = true});
    append(&script.body, draw_alloc(churn, slot, &seed));
  }
  script.peak_bytes = find_peak(&script);
  return script;
}
