#include "bench/gemm/packed.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK = 128, CHECKED = 4 };

static const tl_packing kPackings[GEMM_FORMATS] = {
    [GEMM_INT4] = {TL_WEIGHTS_INT4, TL_BF16, BLOCK, 0},
    [GEMM_MXFP4] = {TL_WEIGHTS_MXFP4, TL_BF16, 32, 0},
    [GEMM_FP8W] = {TL_WEIGHTS_FP8, TL_BF16, 0, 0},
    [GEMM_FP8] = {TL_WEIGHTS_FP8, TL_F8, 0, 0},
    [GEMM_FP8_BLOCK] = {TL_WEIGHTS_FP8, TL_F8, BLOCK, 0}};

static const float kScale = 0x1p-7F;

static uint64_t divide_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }

static tl_buffer *make_filled(const gemm_filler *filler, uint64_t size, const void *pattern,
                              size_t pattern_size) {
  tl_buffer *buffer = bench_device_alloc(filler->device, size);
  BENCH_TRY(tl_list_fill(filler->list, buffer, 0, size, pattern, pattern_size));
  return buffer;
}

// The caller releases the tensors' buffers.
static tl_pack make_checkpoint(gemm_filler *filler, const gemm_packed *packed, size_t index) {
  const gemm_problem *problem = &packed->batch.work->problems[index];
  const uint64_t n = problem->n, k = problem->k, blocks = divide_up(k, BLOCK);
  tl_pack pack = {sizeof pack, kPackings[problem->format], n, k, .count = 1};
  if (problem->format == GEMM_INT4) {
    pack.checkpoint = TL_CHECKPOINT_COMPRESSED_TENSORS;
    pack.scale_type = TL_BF16;
    pack.codes.size = n * divide_up(k, 8) * 4;
    pack.scales.size = n * blocks * 2;
    pack.scales.buffer = gemm_filler_operand(filler, index, GEMM_A, TL_BF16, pack.scales.size);
  } else if (problem->format == GEMM_MXFP4) {
    pack.checkpoint = TL_CHECKPOINT_MXFP4;
    pack.scales.size = n * divide_up(k, 32);
    pack.codes.size = 16 * pack.scales.size;
    pack.scales.buffer =
        make_filled(filler, 4 * divide_up(pack.scales.size, 4), (uint8_t[]){123, 125, 124, 122}, 4);
  } else {
    pack.checkpoint = TL_CHECKPOINT_FP8;
    pack.codes.size = n * k;
    pack.scales.size = sizeof(float) * (pack.packing.group_size ? divide_up(n, BLOCK) * blocks : 1);
    pack.scales.buffer = packed->scales;
    tl_buffer_retain(packed->scales);
  }
  pack.codes.buffer = gemm_filler_operand(filler, index, GEMM_B, TL_F8, pack.codes.size);
  return pack;
}

static void make_narrow(gemm_filler *filler, gemm_packed *packed, size_t index) {
  tl_matmul *matmul = &packed->batch.matmuls[index];
  tl_pack pack = make_checkpoint(filler, packed, index);
  uint64_t bytes = 0;
  BENCH_TRY(tl_packed_size(&pack.packing, pack.n, pack.k, &bytes));
  pack.target = matmul->b.buffer = bench_device_alloc(filler->device, bytes);
  BENCH_TRY(tl_list_pack(filler->list, &pack));
  tl_buffer_release(pack.scales.buffer);
  packed->codes[index] = pack.codes.buffer;
  matmul->packing = pack.packing;
  if (pack.packing.type == TL_F8) {
    matmul->a.type = TL_F8;
    matmul->a.buffer = gemm_filler_operand(filler, index, GEMM_A, TL_F8, matmul->m * matmul->k);
    matmul->a_scales = (tl_scales){
        packed->scales, .scaling = pack.packing.group_size ? TL_SCALE_BLOCK : TL_SCALE_TENSOR};
  }
}

void gemm_packed_create(const gemm_batch *plain, gemm_values *values, gemm_packed *out_packed) {
  const gemm_case *work = plain->work;
  gemm_filler filler = gemm_filler_begin(plain->device, NULL, values);
  // cuBLASLt pads both dimensions of its scales to multiples of four.
  double scales = 1;
  for (const gemm_problem *p = work->problems; p < work->problems + work->count; ++p) {
    const uint64_t own = (p->m + divide_up(p->n, BLOCK) + 4) * (p->k / BLOCK + 4);
    scales = fmax(scales, (double)own);
  }
  *out_packed = (gemm_packed){
      {plain->device, work, bench_alloc(work->count, sizeof(tl_matmul)),
       bench_device_begin(plain->device), .spins = !bench_device_is_emulated(plain->device)},
      bench_alloc(work->count, sizeof(tl_buffer *)),
      make_filled(&filler, (uint64_t)scales * sizeof kScale, &kScale, sizeof kScale)};
  for (size_t i = 0; i < work->count; ++i) {
    out_packed->batch.matmuls[i] = plain->matmuls[i];
    if (work->problems[i].format) make_narrow(&filler, out_packed, i);
    BENCH_TRY(tl_list_matmul(out_packed->batch.recorded, &out_packed->batch.matmuls[i]));
  }
  gemm_filler_finish(&filler);
}

void gemm_packed_free(gemm_packed *packed) {
  tl_list_release(packed->batch.recorded);
  for (size_t i = 0; i < packed->batch.work->count; ++i) {
    const tl_matmul *matmul = &packed->batch.matmuls[i];
    if (matmul->a.type == TL_F8) tl_buffer_release(matmul->a.buffer);
    if (matmul->packing.format) tl_buffer_release(matmul->b.buffer);
    tl_buffer_release(packed->codes[i]);
  }
  tl_buffer_release(packed->scales);
  free(packed->codes);
  free(packed->batch.matmuls);
}

// ---- The check ----

static uint64_t checked(uint64_t i, uint64_t size) { return i * (size - 1) / (CHECKED - 1); }

static bool check_matmul(bench_device *device, const tl_matmul *matmul, bench_error *error) {
  const uint64_t n = matmul->n, k = matmul->k, a_bytes = k * gemm_type_size(matmul->a.type);
  tl_buffer *unpacked = bench_device_alloc(device, n * k * sizeof(float));
  float *weights = bench_alloc(CHECKED * k, sizeof(float));
  char *inputs = bench_alloc(CHECKED, a_bytes);
  uint16_t *outputs = bench_alloc(CHECKED * n, 2);
  tl_list *list = bench_device_begin(device);
  BENCH_TRY(tl_list_unpack(list, &(tl_unpack){sizeof(tl_unpack), matmul->packing, n, k, 1,
                                              matmul->b.buffer, .target = unpacked}));
  for (uint64_t i = 0; i < CHECKED; ++i) {
    const uint64_t row = checked(i, matmul->m);
    BENCH_TRY(tl_list_download(list, weights + i * k, unpacked, checked(i, n) * k * 4, k * 4));
    BENCH_TRY(
        tl_list_download(list, inputs + i * a_bytes, matmul->a.buffer, row * a_bytes, a_bytes));
    BENCH_TRY(tl_list_download(list, outputs + i * n, matmul->c.buffer, row * n * 2, n * 2));
  }
  bench_device_finish(device, list);
  bool right = true;
  for (uint64_t i = 0; right && i < (uint64_t)CHECKED * CHECKED; ++i) {
    const uint64_t row = i / CHECKED, column = i % CHECKED;
    double sum = 0, squares = 0;
    for (uint64_t j = 0; j < k; ++j) {
      const double term = (double)gemm_element(inputs, matmul->a.type, row * k + j) *
                          (matmul->a.type == TL_F8 ? kScale : 1) * weights[column * k + j];
      sum += term;
      squares += term * term;
    }
    const float got = gemm_element(outputs, TL_BF16, row * n + checked(column, n));
    right = fabs(got - sum) <= (fabs(sum) + sqrt(squares)) / 128 ||
            bench_refuse(error, "an element of C is %g, but must be %g", got, sum);
  }
  tl_buffer_release(unpacked);
  free(weights);
  free(inputs);
  free(outputs);
  return right;
}

bool gemm_packed_verify(gemm_packed *packed, const char *who,
                        void (*run)(void *context, uint64_t iterations), void *context) {
  const gemm_batch *batch = &packed->batch;
  const tl_matmul *end = batch->matmuls + batch->work->count;
  const tl_matmul *first = batch->work->one_c ? end - 1 : batch->matmuls;
  tl_list *list = bench_device_begin(batch->device);
  for (const tl_matmul *matmul = first; matmul < end; ++matmul) {
    BENCH_TRY(tl_list_fill(list, matmul->c.buffer, 0, tl_buffer_size(matmul->c.buffer),
                           &(uint8_t){GEMM_POISON}, 1));
  }
  bench_device_finish(batch->device, list);
  run(context, 1);
  for (const tl_matmul *matmul = first; matmul < end; ++matmul) {
    bench_error error;
    if (matmul->packing.format && matmul->m && matmul->n &&
        !check_matmul(batch->device, matmul, &error)) {
      bench_warn("%s: wrong result from %s: %s", batch->work->name, who, error.message);
      return false;
    }
  }
  return true;
}
