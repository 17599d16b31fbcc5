#include "bench/gemm/calls.h"

#include <stdlib.h>
#include <string.h>

#include "bench/gemm/lt.h"

// cuBLAS is column-major, and there our row-major C = A * B reads C' = B' * A'. So its first
// operand is our B, its second is our A, and m and n change places.
enum { FIRST, SECOND, RESULT, OPERANDS };

// The fields of a shape, in the order that sorts by type and then puts the deepest first.
enum { TYPE, K, M, N, OP_FIRST, OP_SECOND, LD_FIRST, LD_SECOND, SHAPE_FIELDS };

typedef struct call {
  int shape[SHAPE_FIELDS];
  float alpha;
  CUdeviceptr addresses[OPERANDS];
  size_t sizes[OPERANDS];
  CUdeviceptr copies[OPERANDS];  // For the strided form.
  size_t group;
} call;

struct gemm_calls {
  const gemm_cublas *cublas;
  const bench_cuda *cuda;
  call *in_order;
  size_t count;
  call *fills;  // Problems with k = 0.
  size_t fill_count;

  // Equal shapes are neighbours here, and form a group. The arrays below have an entry for each.
  call *sorted;
  size_t group_count;
  int *group_sizes;
  int *group_shapes[SHAPE_FIELDS];
  float *alphas, *betas;

  // Both are [OPERANDS, count], in sorted order.
  CUdeviceptr *pinned_addresses;
  CUdeviceptr device_addresses;

  CUdeviceptr strided_copy;

  gemm_lt_plan **lt_plans;  // One for each group, or NULL before the search.
  bench_error lt_refusal;   // Empty unless the search failed.
};

static const float kZero = 0;

static CUdeviceptr address_of(tl_buffer *buffer) {
  uint64_t address = 0;
  BENCH_TRY(tl_buffer_address(buffer, &address));
  return address;
}

static call describe(const gemm_problem *problem, const tl_matmul *matmul) {
  static const int kTypes[] = {
      [TL_F32] = CUBLAS_TYPE_F32, [TL_F16] = CUBLAS_TYPE_F16, [TL_BF16] = CUBLAS_TYPE_BF16};
  return (call){
      .shape = {[TYPE] = kTypes[problem->type],
                [K] = (int)problem->k,
                [M] = (int)problem->n,
                [N] = (int)problem->m,
                [OP_FIRST] = problem->b_layout == TL_ROW_MAJOR ? CUBLAS_OP_N : CUBLAS_OP_T,
                [OP_SECOND] = problem->a_layout == TL_ROW_MAJOR ? CUBLAS_OP_N : CUBLAS_OP_T,
                [LD_FIRST] = (int)gemm_ldb(problem),
                [LD_SECOND] = (int)problem->lda},
      .alpha = problem->alpha,
      .addresses = {address_of(matmul->b.buffer), address_of(matmul->a.buffer),
                    address_of(matmul->c.buffer)},
      .sizes = {gemm_b_bytes(problem), gemm_a_bytes(problem), gemm_c_bytes(problem)}};
}

static int compare_calls(const void *left, const void *right) {
  const call *a = left;
  const call *b = right;
  for (size_t i = 0; i < SHAPE_FIELDS; ++i) {
    if (a->shape[i] != b->shape[i]) return a->shape[i] > b->shape[i] ? -1 : 1;
  }
  return (a->alpha < b->alpha) - (a->alpha > b->alpha);
}

static void form_groups(gemm_calls *calls) {
  const size_t count = calls->count;
  calls->sorted = memcpy(bench_alloc(count, sizeof(call)), calls->in_order, count * sizeof(call));
  qsort(calls->sorted, count, sizeof(call), compare_calls);
  calls->group_sizes = bench_alloc(count, sizeof(int));
  calls->alphas = bench_alloc(count, sizeof(float));
  calls->betas = bench_alloc(count, sizeof(float));
  for (size_t f = 0; f < SHAPE_FIELDS; ++f)
    calls->group_shapes[f] = bench_alloc(count, sizeof(int));
  for (size_t i = 0; i < count; ++i) {
    call *member = &calls->sorted[i];
    if (i == 0 || compare_calls(member - 1, member) != 0) ++calls->group_count;
    const size_t group = calls->group_count - 1;
    member->group = group;
    ++calls->group_sizes[group];
    calls->alphas[group] = member->alpha;
    for (size_t f = 0; f < SHAPE_FIELDS; ++f) calls->group_shapes[f][group] = member->shape[f];
  }
  for (call *one = calls->in_order; one < calls->in_order + count; ++one) {
    const call *equal = bsearch(one, calls->sorted, count, sizeof(call), compare_calls);
    one->group = equal->group;
  }
}

gemm_calls *gemm_calls_create(const gemm_cublas *cublas, const gemm_batch *batch) {
  gemm_calls *calls = bench_alloc(1, sizeof(*calls));
  calls->cublas = cublas;
  calls->cuda = &cublas->cuda;
  calls->in_order = bench_alloc(batch->work->count, sizeof(call));
  calls->fills = bench_alloc(batch->work->count, sizeof(call));
  for (size_t i = 0; i < batch->work->count; ++i) {
    const gemm_problem *problem = &batch->work->problems[i];
    if (gemm_c_bytes(problem) == 0) continue;
    call *slot = problem->k ? &calls->in_order[calls->count++] : &calls->fills[calls->fill_count++];
    *slot = describe(problem, &batch->matmuls[i]);
  }
  form_groups(calls);
  return calls;
}

void gemm_calls_free(gemm_calls *calls) {
  for (size_t i = 0; calls->lt_plans && i < calls->group_count; ++i) {
    gemm_lt_plan_free(calls->lt_plans[i]);
  }
  free(calls->lt_plans);
  if (calls->strided_copy) calls->cuda->cuMemFree(calls->strided_copy);
  if (calls->device_addresses) calls->cuda->cuMemFree(calls->device_addresses);
  if (calls->pinned_addresses) calls->cuda->cuMemFreeHost(calls->pinned_addresses);
  for (size_t f = 0; f < SHAPE_FIELDS; ++f) free(calls->group_shapes[f]);
  free(calls->betas);
  free(calls->alphas);
  free(calls->group_sizes);
  free(calls->sorted);
  free(calls->fills);
  free(calls->in_order);
  free(calls);
}

size_t gemm_calls_count(const gemm_calls *calls) { return calls->count; }

static bool issue_fills(const gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  bool ok = true;
  for (size_t i = 0; ok && i < calls->fill_count; ++i) {
    const call *fill = &calls->fills[i];
    ok = BENCH_CUDA(calls->cuda, error, cuMemsetD8Async, fill->addresses[RESULT], 0,
                    fill->sizes[RESULT], lane->stream);
  }
  return ok;
}

// ---- The loop ----

static bool issue_one(const gemm_calls *calls, const call *one, const CUdeviceptr *at,
                      const gemm_lane *lane, bench_error *error) {
  const int *shape = one->shape;
  return GEMM_CUBLAS(calls->cublas, error, gemm, lane->handle, shape[OP_FIRST], shape[OP_SECOND],
                     shape[M], shape[N], shape[K], &one->alpha, at[FIRST], shape[TYPE],
                     shape[LD_FIRST], at[SECOND], shape[TYPE], shape[LD_SECOND], &kZero, at[RESULT],
                     shape[TYPE], shape[M], CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

static bool stream_wait(const bench_cuda *cuda, const gemm_lane *later, const gemm_lane *earlier,
                        bench_error *error) {
  return BENCH_CUDA(cuda, error, cuEventRecord, earlier->event, earlier->stream) &&
         BENCH_CUDA(cuda, error, cuStreamWaitEvent, later->stream, earlier->event, 0);
}

bool gemm_calls_loop(const gemm_calls *calls, const gemm_lane *lanes, size_t lane_count,
                     bench_error *error) {
  bool ok = true;
  for (size_t i = 1; ok && i < lane_count; ++i)
    ok = stream_wait(calls->cuda, &lanes[i], lanes, error);
  for (size_t i = 0; ok && i < calls->count; ++i) {
    const call *one = &calls->in_order[i];
    ok = issue_one(calls, one, one->addresses, &lanes[i % lane_count], error);
  }
  ok = ok && issue_fills(calls, lanes, error);
  for (size_t i = 1; ok && i < lane_count; ++i)
    ok = stream_wait(calls->cuda, lanes, &lanes[i], error);
  return ok;
}

// ---- cuBLASLt ----

enum { LT_MAX_SHAPES = 1024, LT_MIN_TRIAL = 16, LT_MAX_TRIAL = 64 };

// A trial of this much work is long enough to time, however few matmuls it has.
#define LT_TRIAL_FLOPS 2e11

static gemm_lt_operands lt_operands_of(const call *one) {
  return (gemm_lt_operands){one->alpha, one->addresses[FIRST], one->addresses[SECOND],
                            one->addresses[RESULT]};
}

static bool same_weight_shape(const call *a, const call *b) {
  return a->shape[TYPE] == b->shape[TYPE] && a->shape[K] == b->shape[K] &&
         a->shape[M] == b->shape[M] && a->shape[OP_FIRST] == b->shape[OP_FIRST];
}

// The trial goes through all of the batch's weights that suit the shape, so that they are about as
// cold as they are in the batch.
static size_t make_lt_trial(const gemm_calls *calls, const call *head,
                            gemm_lt_operands *out_trial) {
  size_t count = 0;
  for (size_t i = 0; i < calls->count && count < LT_MAX_TRIAL; ++i) {
    if (!same_weight_shape(head, &calls->in_order[i])) continue;
    out_trial[count] = lt_operands_of(head);
    out_trial[count++].a = calls->in_order[i].addresses[FIRST];
  }
  const double flops = 2.0 * head->shape[M] * head->shape[N] * head->shape[K];
  for (size_t i = 0; count < LT_MIN_TRIAL && (double)count * flops < LT_TRIAL_FLOPS; ++i) {
    out_trial[count++] = out_trial[i];
  }
  return count;
}

static bool search_lt(gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  calls->lt_plans = bench_alloc(calls->group_count, sizeof(gemm_lt_plan *));
  if (calls->group_count > LT_MAX_SHAPES) {
    return bench_refuse(error, "more than %d shapes would have to be tuned", LT_MAX_SHAPES);
  }
  const call *head = calls->sorted;
  for (size_t group = 0; group < calls->group_count; head += calls->group_sizes[group++]) {
    const int *sizes = head->shape;
    const gemm_lt_shape shape = {
        sizes[TYPE],     sizes[M],         sizes[N],        sizes[K],
        sizes[OP_FIRST], sizes[OP_SECOND], sizes[LD_FIRST], .ldb = sizes[LD_SECOND]};
    gemm_lt_operands trial[LT_MAX_TRIAL];
    const size_t count = make_lt_trial(calls, head, trial);
    calls->lt_plans[group] = gemm_lt_plan_create(calls->cublas, lane, &shape, trial, count, error);
    if (!calls->lt_plans[group]) return false;
  }
  return true;
}

// Several forms share one search, and its refusal.
bool gemm_calls_prepare_lt(gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  if (!calls->lt_plans && !search_lt(calls, lane, error)) calls->lt_refusal = *error;
  *error = calls->lt_refusal;
  return !*error->message;
}

bool gemm_calls_lt(const gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  for (const call *one = calls->in_order; one < calls->in_order + calls->count; ++one) {
    const gemm_lt_operands operands = lt_operands_of(one);
    if (!gemm_lt_issue(calls->lt_plans[one->group], &operands, lane, error)) return false;
  }
  return issue_fills(calls, lane, error);
}

// ---- Grouped ----

bool gemm_calls_upload_addresses(const gemm_calls *calls, const gemm_lane *lane,
                                 bench_error *error) {
  return BENCH_CUDA(calls->cuda, error, cuMemcpyHtoDAsync, calls->device_addresses,
                    calls->pinned_addresses, OPERANDS * calls->count * sizeof(CUdeviceptr),
                    lane->stream);
}

bool gemm_calls_prepare_grouped(gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  if (!calls->cublas->grouped) return bench_refuse(error, "this cuBLAS has no grouped call");
  const size_t size = OPERANDS * calls->count * sizeof(CUdeviceptr);
  if (!calls->pinned_addresses) {
    void *pinned = NULL;
    if (!BENCH_CUDA(calls->cuda, error, cuMemHostAlloc, &pinned, size, 0)) return false;
    calls->pinned_addresses = pinned;
    for (size_t i = 0; i < OPERANDS * calls->count; ++i) {
      calls->pinned_addresses[i] = calls->sorted[i % calls->count].addresses[i / calls->count];
    }
  }
  return (calls->device_addresses ||
          BENCH_CUDA(calls->cuda, error, cuMemAlloc, &calls->device_addresses, size)) &&
         gemm_calls_upload_addresses(calls, lane, error) &&
         BENCH_CUDA(calls->cuda, error, cuStreamSynchronize, lane->stream);
}

// One call takes one type.
bool gemm_calls_grouped(const gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  int *const *shapes = calls->group_shapes;
  const size_t array_size = calls->count * sizeof(CUdeviceptr);
  size_t problems_before = 0;
  for (size_t g = 0, end = 0; g < calls->group_count; g = end) {
    const int type = shapes[TYPE][g];
    const CUdeviceptr arrays = calls->device_addresses + problems_before * sizeof(CUdeviceptr);
    while (end < calls->group_count && shapes[TYPE][end] == type) {
      problems_before += calls->group_sizes[end++];
    }
    if (!GEMM_CUBLAS(calls->cublas, error, grouped, lane->handle, shapes[OP_FIRST] + g,
                     shapes[OP_SECOND] + g, shapes[M] + g, shapes[N] + g, shapes[K] + g,
                     calls->alphas + g, arrays + FIRST * array_size, type, shapes[LD_FIRST] + g,
                     arrays + SECOND * array_size, type, shapes[LD_SECOND] + g, calls->betas + g,
                     arrays + RESULT * array_size, type, shapes[M] + g, (int)(end - g),
                     calls->group_sizes + g, CUBLAS_COMPUTE_32F)) {
      return false;
    }
  }
  return issue_fills(calls, lane, error);
}

// ---- Strided ----

// The copies are aligned as well as separate buffers are.
static size_t padded(size_t size) {
  return (size + TL_BUFFER_ALIGNMENT - 1) / TL_BUFFER_ALIGNMENT * TL_BUFFER_ALIGNMENT;
}

bool gemm_calls_prepare_strided(gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  if (calls->group_count == calls->count) return bench_refuse(error, "no two shapes are equal");
  size_t size = 0;
  for (size_t i = 0; i < OPERANDS * calls->count; ++i) {
    size += padded(calls->sorted[i % calls->count].sizes[i / calls->count]);
  }
  bool ok =
      calls->strided_copy || BENCH_CUDA(calls->cuda, error, cuMemAlloc, &calls->strided_copy, size);
  CUdeviceptr next = calls->strided_copy;
  for (size_t operand = 0; operand < OPERANDS; ++operand) {
    for (size_t i = 0; ok && i < calls->count; ++i) {
      call *one = &calls->sorted[i];
      one->copies[operand] = next;
      next += padded(one->sizes[operand]);
      if (operand == RESULT) continue;
      ok = BENCH_CUDA(calls->cuda, error, cuMemcpyDtoDAsync, one->copies[operand],
                      one->addresses[operand], one->sizes[operand], lane->stream);
    }
  }
  return ok && BENCH_CUDA(calls->cuda, error, cuStreamSynchronize, lane->stream);
}

static bool issue_group(const gemm_calls *calls, const call *head, int count, const gemm_lane *lane,
                        bench_error *error) {
  const int *shape = head->shape;
  const CUdeviceptr *at = head->copies;
  if (count == 1) return issue_one(calls, head, at, lane, error);
  long long strides[OPERANDS];
  for (size_t i = 0; i < OPERANDS; ++i) {
    strides[i] = (long long)padded(head->sizes[i]) / (shape[TYPE] == CUBLAS_TYPE_F32 ? 4 : 2);
  }
  return GEMM_CUBLAS(calls->cublas, error, strided, lane->handle, shape[OP_FIRST], shape[OP_SECOND],
                     shape[M], shape[N], shape[K], &head->alpha, at[FIRST], shape[TYPE],
                     shape[LD_FIRST], strides[FIRST], at[SECOND], shape[TYPE], shape[LD_SECOND],
                     strides[SECOND], &kZero, at[RESULT], shape[TYPE], shape[M], strides[RESULT],
                     count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

bool gemm_calls_strided(const gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  const call *head = calls->sorted;
  for (size_t group = 0; group < calls->group_count; head += calls->group_sizes[group++]) {
    if (!issue_group(calls, head, calls->group_sizes[group], lane, error)) return false;
  }
  return issue_fills(calls, lane, error);
}

bool gemm_calls_poison_strided(const gemm_calls *calls, const gemm_lane *lane, bench_error *error) {
  const CUdeviceptr start = calls->sorted[0].copies[RESULT];
  const call *last = &calls->sorted[calls->count - 1];
  return BENCH_CUDA(calls->cuda, error, cuMemsetD8Async, start, GEMM_POISON,
                    last->copies[RESULT] + last->sizes[RESULT] - start, lane->stream);
}

bool gemm_calls_collect_strided(const gemm_calls *calls, const gemm_lane *lane,
                                bench_error *error) {
  bool ok = true;
  for (size_t i = 0; ok && i < calls->count; ++i) {
    const call *one = &calls->sorted[i];
    ok = BENCH_CUDA(calls->cuda, error, cuMemcpyDtoDAsync, one->addresses[RESULT],
                    one->copies[RESULT], one->sizes[RESULT], lane->stream);
  }
  return ok;
}
