#include "tools/tune/rig.h"

#include <math.h>
#include <stdlib.h>

#include "base/math.h"
#include "bench/common/error.h"
#include "bench/common/random.h"
#include "bench/common/timing.h"
#include "bench/gemm/values.h"
#include "driver/emulator/emulator.h"
#include "driver/graph.h"
#include "driver/loader.h"
#include "kernels/plan/registry.h"

#define REQUIRE(call) require((call), #call)
#define CU(rig, ...) REQUIRE(TL_CU((rig)->context, __VA_ARGS__))

#define COLD_BYTES 150e6
#define CHAIN_NS 400e3

enum { MOST_LINKS = 64, MOST_MATMULS = 64, TABLE_BYTES = 64 << 10, CHECKED_ELEMENTS = 2048 };

extern const tl_family tl_hopper_family;

struct tune_rig {
  tl_context *context;
  tl_scope scope;
  CUstream stream;
  tl_hopper_state hopper;
  tl_gemm_batch *batch;
  uint64_t weight_bytes;  // Of `weights`. The others have a fifth of that.
  CUdeviceptr weights, inputs, outputs, indices, tables;

  tune_problem problem;
  uint32_t links;
  tl_hopper_shape shape;
  bool has_reference;
  uint16_t reference[2][CHECKED_ELEMENTS];  // The start of C, and its end.
};

static void require(tl_status status, const char *call) {
  if (status != TL_OK) bench_exit(BENCH_EXIT_FAILED, "%s: %s", call, tl_last_error());
}

// Random values, since they decide how much power the tensor cores draw.
static CUdeviceptr make_values(const tune_rig *rig, gemm_values *values, uint64_t bytes) {
  CUdeviceptr address = 0;
  CU(rig, mem_alloc, &address, bytes);
  uint64_t done = tl_min(values->period * 2, bytes);
  CU(rig, memcpy_htod_async, address, gemm_values_block(values, TL_BF16), done, rig->stream);
  for (; done < bytes; done *= 2) {
    CU(rig, memcpy_dtod_async, address + done, address, tl_min(done, bytes - done), rig->stream);
  }
  CU(rig, stream_synchronize, rig->stream);
  return address;
}

tune_rig *tune_rig_open(bool emulated) {
  tune_rig *rig = bench_alloc(1, sizeof *rig);
  const tl_driver *driver = emulated ? tl_emulator_driver() : NULL;
  if (!emulated) REQUIRE(tl_driver_cuda(&driver));
  REQUIRE(tl_context_open(driver, 0, &rig->context));
  REQUIRE(tl_context_enter(rig->context, &rig->scope));
  if (!tl_hopper_family.runs_on(rig->context)) {
    bench_exit(BENCH_EXIT_FAILED, "%s cannot run the Hopper kernel", rig->context->caps.name);
  }
  REQUIRE(tl_hopper_family.load(rig->context, &rig->hopper));
  CU(rig, stream_create, &rig->stream, CU_STREAM_NON_BLOCKING, 0);
  gemm_values values = {.period = emulated ? GEMM_SHORT_PERIOD : GEMM_LONG_PERIOD};
  rig->weight_bytes = emulated ? 5U << 20 : 5ULL << 30;
  rig->weights = make_values(rig, &values, rig->weight_bytes);
  rig->inputs = make_values(rig, &values, rig->weight_bytes / 5);
  rig->outputs = make_values(rig, &values, rig->weight_bytes / 5);
  gemm_values_free(&values);
  CU(rig, mem_alloc, &rig->indices, rig->weight_bytes / 5);
  CU(rig, mem_alloc, &rig->tables, (size_t)MOST_LINKS * TABLE_BYTES);
  return rig;
}

void tune_rig_close(tune_rig *rig) {
  const CUdeviceptr memory[] = {rig->weights, rig->inputs, rig->outputs, rig->indices, rig->tables};
  for (size_t i = 0; i < TL_COUNT_OF(memory); ++i) CU(rig, mem_free, memory[i]);
  CU(rig, stream_destroy, rig->stream);
  tl_gemm_batch_destroy(rig->batch);
  tl_hopper_family.unload(rig->context, &rig->hopper);
  tl_context_leave(&rig->scope);
  tl_context_release(rig->context);
  free(rig);
}

tl_hopper_card *tune_rig_card(tune_rig *rig) { return &rig->hopper.card; }

void tune_rig_set_problem(tune_rig *rig, tune_problem problem, float estimate, uint64_t *random) {
  const double bytes = (double)tune_problem_weight_bytes(problem);
  const double read = problem.groups ? bytes * fmin(1, (double)problem.m / problem.groups) : bytes;
  const double links = fmin(ceil(fmax(COLD_BYTES / read, CHAIN_NS / estimate)), MOST_LINKS);
  if (bytes > (double)rig->weight_bytes || problem.count > MOST_MATMULS ||
      10.0 * problem.m * problem.count * fmax(problem.n, problem.k) > (double)rig->weight_bytes) {
    bench_exit(BENCH_EXIT_USAGE, "%u x %u x %u is too large", problem.m, problem.n, problem.k);
  }
  rig->problem = problem;
  rig->links = (uint32_t)fmin(links, floor((double)rig->weight_bytes / bytes));
  rig->has_reference = false;
  if (problem.groups) {
    const size_t count = (size_t)problem.groups + problem.m;
    int32_t *indices = bench_alloc(count, sizeof *indices);
    tune_problem_offsets(problem, random, indices);
    for (size_t i = problem.groups; i < count; ++i) {
      indices[i] = (int32_t)(bench_random(random) % ((problem.m + 3) / 4));
    }
    CU(rig, memcpy_htod_async, rig->indices, indices, count * sizeof *indices, rig->stream);
    CU(rig, stream_synchronize, rig->stream);
    free(indices);
  }
}

static tl_status plan_forced(void *state, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const tune_rig *rig = state;
  const tl_hopper_work work = tl_hopper_work_of(set);
  const tl_hopper_choice choice = {1, tl_hopper_shape_blocks(rig->shape), {rig->shape}, 0};
  return tl_hopper_add_launch(&rig->hopper, set, &work, &choice, batch);
}

static void add_link(tune_rig *rig, tl_graph *graph, uint32_t link) {
  static const tl_family forced = {.plan = plan_forced};
  const tl_kernels kernels = {rig->context, .families = {{&forced, rig, true}}, .family_count = 1};
  const tune_problem problem = rig->problem;
  const uint64_t bytes = tune_problem_weight_bytes(problem) / problem.count;
  tl_gemm gemms[MOST_MATMULS];
  for (uint64_t i = 0; i < problem.count; ++i) {
    tl_gemm *gemm = &gemms[i];
    *gemm = tune_problem_gemm(problem);
    gemm->a = rig->inputs + i * problem.m * problem.k * 2;
    gemm->b = rig->weights + ((uint64_t)link * problem.count + i) * bytes;
    gemm->c = rig->outputs + i * problem.m * problem.n * 2;
    gemm->bias *= rig->inputs;
    gemm->a_scales *= rig->inputs;
    gemm->offsets *= rig->indices;
    gemm->rows *= rig->indices + problem.groups * sizeof(int32_t);
  }
  const tl_gemm_hints hints = {true, link > 0, link > 0};
  REQUIRE(tl_gemm_batch_plan(&kernels, gemms, problem.count, hints, &rig->batch));
  const void *table = NULL;
  const size_t table_bytes = tl_gemm_batch_table(rig->batch, &table);
  const CUdeviceptr address = rig->tables + (uint64_t)link * TABLE_BYTES;
  if (table_bytes) {
    CU(rig, memcpy_htod_async, address, table, table_bytes, rig->stream);
    CU(rig, stream_synchronize, rig->stream);
  }
  REQUIRE(tl_graph_add(graph, tl_gemm_batch_launch(rig->batch, 0, address), true));
}

// Both ends of C are spoiled before a shape runs, and read afterwards.
static uint64_t checked_end(const tune_rig *rig, size_t end, size_t *out_bytes) {
  const uint64_t bytes = 2ULL * rig->problem.m * rig->problem.n * rig->problem.count;
  *out_bytes = tl_min(bytes, sizeof rig->reference[0]);
  return rig->outputs + end * (bytes - *out_bytes);
}

// Split-K changes the last bits of a sum.
static void check(tune_rig *rig) {
  for (size_t end = 0, bytes = 0; end < 2; ++end) {
    uint16_t result[CHECKED_ELEMENTS];
    const uint64_t address = checked_end(rig, end, &bytes);
    CU(rig, memcpy_dtoh_async, rig->has_reference ? result : rig->reference[end], address, bytes,
       rig->stream);
    CU(rig, stream_synchronize, rig->stream);
    for (size_t i = 0; rig->has_reference && i < bytes / 2; ++i) {
      const float got = gemm_element(result, TL_BF16, i),
                  wanted = gemm_element(rig->reference[end], TL_BF16, i);
      const tl_hopper_shape shape = rig->shape;
      if (!(fabsf(got - wanted) <= 0.01F + 0.02F * fabsf(wanted))) {
        bench_exit(
            BENCH_EXIT_FAILED,
            "%u x %u x %u gives %g and not %g, with tiles of %u x %u in teams of %u x %u x %u",
            rig->problem.m, rig->problem.n, rig->problem.k, got, wanted, shape.m_lines, shape.width,
            shape.team_m, shape.team_n, shape.splits);
      }
    }
  }
  rig->has_reference = true;
}

static double run(const tune_rig *rig, tl_graph *graph) {
  const double start = bench_now();
  REQUIRE(tl_graph_launch(graph, rig->stream));
  CU(rig, stream_synchronize, rig->stream);
  return bench_now() - start;
}

float tune_rig_time(tune_rig *rig, tl_hopper_shape shape) {
  rig->shape = shape;
  tl_graph *graph = NULL;
  REQUIRE(tl_graph_create(rig->context, &graph));
  for (uint32_t link = 0; link < rig->links; ++link) add_link(rig, graph, link);
  REQUIRE(tl_graph_finish(graph));
  for (size_t end = 0, bytes = 0; end < 2; ++end) {
    const uint64_t address = checked_end(rig, end, &bytes);
    CU(rig, memcpy_dtod_async, address, rig->inputs, bytes, rig->stream);
  }
  const double first = run(rig, graph), seconds = fmin(first, run(rig, graph));
  tl_graph_destroy(graph);
  // Packed weights are arbitrary bits here, so their sums mean nothing.
  if (!rig->problem.format) check(rig);
  return (float)(seconds * 1e9 / rig->links);
}
