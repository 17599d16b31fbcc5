#include "bench/gemm/managed.h"

#include <math.h>
#include <string.h>

#include "bench/common/progress.h"
#include "bench/common/timing.h"

// The operands leave some of the budget for the ends of slabs.
enum { BUDGET_MIB = 64, OPERANDS_MIB = 56, MIB = 1 << 20, PAGE = 4096 };
enum { NAME, OURS, OURS_SUBMITTED, PREFETCHES, PEER, PEER_SUBMITTED, RATIO, COLUMN_COUNT };

#define SUFFIX "_managed"
#define TURN_SECONDS 0.025

typedef struct side {
  gemm_batch batch;
  uint64_t iterations;
  double submitted_seconds;  // From the submit to the end of the wait, over all iterations.
} side;

// Per iteration.
typedef struct figures {
  double whole_us, submitted_us;
  double prefetches, skipped;
  bool correct;
} figures;

static double aligned(uint64_t bytes) {
  return ceil((double)bytes / TL_BUFFER_ALIGNMENT) * TL_BUFFER_ALIGNMENT;
}

void gemm_managed_require_room(const gemm_case *work) {
  double bytes = 0;
  for (const gemm_problem *each = work->problems; each < work->problems + work->count; ++each) {
    bytes +=
        aligned(gemm_a_bytes(each)) + aligned(gemm_b_bytes(each)) + aligned(gemm_c_bytes(each));
  }
  if (bytes <= OPERANDS_MIB * MIB) return;
  bench_exit(BENCH_EXIT_USAGE, "%s has %.1f MiB of operands, but --managed allows %d MiB",
             work->name, bytes / MIB, OPERANDS_MIB);
}

// A write takes the page from the device, even if it changes nothing.
static void touch(tl_buffer *buffer) {
  void *pointer = NULL;
  BENCH_TRY(tl_buffer_map(buffer, &pointer));
  volatile unsigned char *bytes = pointer;
  const uint64_t size = tl_buffer_size(buffer);
  for (uint64_t i = 0; i < size; i += PAGE - ((uintptr_t)pointer + i) % PAGE) {
    const unsigned char value = bytes[i];
    bytes[i] = value;
  }
}

static void run(void *context, uint64_t iterations) {
  side *self = context;
  for (uint64_t done = 0; done < iterations; ++done) {
    for (size_t i = 0; i < self->batch.work->count; ++i) {
      touch(self->batch.matmuls[i].a.buffer);
      touch(self->batch.matmuls[i].b.buffer);
    }
    const double start = bench_now();
    gemm_batch_run(&self->batch, 1);
    self->submitted_seconds += bench_now() - start;
  }
  self->iterations += iterations;
}

// Only one pool exists at a time, so its budget bounds all of the managed memory.
static figures measure(bench_device *device, const gemm_case *work, gemm_values *values,
                       gemm_checker *checker, bool prefetch) {
  const char *who = prefetch ? "managed memory with prefetch" : "managed memory without prefetch";
  bench_progress("%s: timing %s", work->name, who);
  const tl_pool_options options = {.struct_size = sizeof(options),
                                   .label = "managed operands",
                                   .budget_bytes = (uint64_t)BUDGET_MIB * MIB,
                                   .kind = TL_MEMORY_HOST_SHARED,
                                   .flags = prefetch ? 0 : TL_POOL_NO_AUTO_PREFETCH};
  tl_pool *pool = NULL;
  BENCH_TRY(tl_pool_create(device->handle, &options, &pool));
  side self = {0};
  gemm_batch_create(device, pool, work, values, &self.batch);
  figures result = {.correct = gemm_batch_verify(&self.batch, checker, who, run, &self)};

  self = (side){.batch = self.batch};
  const tl_queue_counters before = bench_device_counters(device);
  bench_contender contender = {.run = run, .context = &self};
  bench_time_in_turns(&contender, 1, BENCH_MIN_REPEATS, TURN_SECONDS);
  const tl_queue_counters after = bench_device_counters(device);
  const double iterations = (double)self.iterations;
  result.whole_us = contender.seconds * 1e6;
  result.submitted_us = self.submitted_seconds / iterations * 1e6;
  result.prefetches = (double)(after.prefetches - before.prefetches) / iterations;
  result.skipped = (double)(after.prefetches_skipped - before.prefetches_skipped) / iterations;

  result.correct &= gemm_batch_verify(&self.batch, checker, who, run, &self);
  gemm_batch_free(&self.batch);
  BENCH_TRY(tl_pool_trim(pool, 0, NULL));
  tl_pool_release(pool);
  return result;
}

void gemm_managed_start(bench_device *device, bench_report *report, size_t name_width) {
  static bench_column columns[COLUMN_COUNT] = {
      [OURS] = {"with prefetch", 13},         [OURS_SUBMITTED] = {"from submit", 12},
      [PREFETCHES] = {"prefetches", 10},      [PEER] = {"without", 13},
      [PEER_SUBMITTED] = {"from submit", 12}, [RATIO] = {"ratio", 5},
  };
  columns[NAME] = (bench_column){"case", -(int)(name_width + strlen(SUFFIX))};
  report->columns = columns;
  report->column_count = COLUMN_COUNT;
  tl_memory_info info = {.struct_size = sizeof(info)};
  BENCH_TRY(tl_device_query_memory(device->handle, TL_MEMORY_HOST_SHARED,
                                   TL_USAGE_DISPATCH | TL_USAGE_MAP, &info));
  bench_report_note(report, "Host-shared memory: %s.", info.reason);
}

void gemm_managed_add(bench_device *device, const gemm_case *work, gemm_values *values,
                      gemm_checker *checker, bench_report *report) {
  const figures with = measure(device, work, values, checker, true);
  const figures without = measure(device, work, values, checker, false);
  const bool clean = bench_check_findings(device->info.driver);
  bench_cell name;
  snprintf(name.text, sizeof(name.text), "%s" SUFFIX, work->name);
  const bench_field fields[] = {
      {"from_submit", NULL, with.submitted_us},
      {"peer_from_submit", NULL, without.submitted_us},
      {"prefetches", NULL, with.prefetches},
      {"prefetches_skipped", NULL, with.skipped},
  };
  const bench_result result = {.name = name.text,
                               .unit = "us",
                               .ours = with.whole_us,
                               .peer = without.whole_us,
                               .peer_name = "no prefetch",
                               .correct = with.correct && without.correct && clean,
                               .fields = fields,
                               .field_count = BENCH_COUNT(fields)};
  const bench_cell cells[COLUMN_COUNT] = {
      [NAME] = name,
      [OURS] = bench_cell_number(with.whole_us, 1, "us"),
      [OURS_SUBMITTED] = bench_cell_number(with.submitted_us, 1, "us"),
      [PREFETCHES] = bench_cell_number(with.prefetches, 0, ""),
      [PEER] = bench_cell_number(without.whole_us, 1, "us"),
      [PEER_SUBMITTED] = bench_cell_number(without.submitted_us, 1, "us"),
      [RATIO] = bench_cell_number(bench_result_ratio(&result), 2, ""),
  };
  bench_report_add(report, &result, cells);
}
