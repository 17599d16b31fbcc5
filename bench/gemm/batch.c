#include "bench/gemm/batch.h"

#include <stdlib.h>
#include <string.h>

gemm_filler gemm_filler_begin(bench_device *device, tl_pool *pool, gemm_values *values) {
  return (gemm_filler){
      .device = device, .pool = pool, .values = values, .list = bench_device_begin(device)};
}

void gemm_filler_finish(gemm_filler *filler) {
  bench_device_finish(filler->device, filler->list);
  for (size_t i = 0; i < GEMM_TYPE_COUNT; ++i) tl_buffer_release(filler->blocks[i]);
}

static tl_buffer *allocate(const gemm_filler *filler, uint64_t size) {
  tl_buffer *buffer = NULL;
  BENCH_TRY(tl_queue_alloc(filler->device->queue, filler->pool, size, &buffer));
  return buffer;
}

tl_buffer *gemm_filler_operand(gemm_filler *filler, size_t problem, gemm_operand operand,
                               tl_type type, uint64_t size) {
  const uint64_t block_size = filler->values->period * gemm_type_size(type);
  if (!filler->blocks[type]) {
    filler->blocks[type] = bench_device_alloc(filler->device, block_size);
    BENCH_TRY(tl_list_upload_borrowed(filler->list, filler->blocks[type], 0,
                                      gemm_values_block(filler->values, type), block_size));
  }
  tl_buffer *buffer = allocate(filler, size);
  uint64_t from = gemm_values_start(filler->values, problem, operand) * gemm_type_size(type);
  for (uint64_t done = 0; done < size; from = 0) {
    const uint64_t piece = size - done < block_size - from ? size - done : block_size - from;
    BENCH_TRY(tl_list_copy(filler->list, buffer, done, filler->blocks[type], from, piece));
    done += piece;
  }
  return buffer;
}

static void record(const gemm_batch *batch, tl_list *list) {
  for (size_t i = 0; i < batch->work->count; ++i) {
    BENCH_TRY(tl_list_matmul(list, &batch->matmuls[i]));
  }
}

void gemm_batch_create(bench_device *device, tl_pool *pool, const gemm_case *work,
                       gemm_values *values, gemm_batch *out_batch) {
  tl_matmul *matmuls = bench_alloc(work->count, sizeof(tl_matmul));
  gemm_filler filler = gemm_filler_begin(device, pool, values);
  uint64_t most_c_bytes = 0;
  for (size_t i = 0; i < work->count; ++i) {
    const uint64_t bytes = gemm_c_bytes(&work->problems[i]);
    most_c_bytes = bytes > most_c_bytes ? bytes : most_c_bytes;
  }
  for (size_t i = 0; i < work->count; ++i) {
    const gemm_problem *problem = &work->problems[i];
    tl_buffer *a = problem->chained ? matmuls[i - 1].c.buffer
                                    : gemm_filler_operand(&filler, i, GEMM_A, problem->type,
                                                          gemm_a_bytes(problem));
    if (problem->chained) tl_buffer_retain(a);
    tl_buffer *b = gemm_filler_operand(&filler, i, GEMM_B, problem->type, gemm_b_bytes(problem));
    const bool shares = work->one_c && i > 0;
    tl_buffer *c = shares ? matmuls[0].c.buffer
                          : allocate(&filler, work->one_c ? most_c_bytes : gemm_c_bytes(problem));
    if (shares) tl_buffer_retain(c);
    matmuls[i] = tl_matmul_make(problem->type, problem->m, problem->n, problem->k, a, b, c);
    matmuls[i].alpha = problem->alpha;
    matmuls[i].a.ld = problem->lda;
    matmuls[i].a.layout = problem->a_layout;
    matmuls[i].b.layout = problem->b_layout;
  }
  gemm_filler_finish(&filler);

  *out_batch = (gemm_batch){.device = device,
                            .work = work,
                            .matmuls = matmuls,
                            .recorded = bench_device_begin(device),
                            .fresh = bench_device_begin(device)};
  record(out_batch, out_batch->recorded);
}

static void release_operands(const tl_matmul *matmul) {
  tl_buffer_release(matmul->a.buffer);
  tl_buffer_release(matmul->b.buffer);
  tl_buffer_release(matmul->c.buffer);
}

void gemm_batch_free(gemm_batch *batch) {
  tl_list_release(batch->recorded);
  tl_list_release(batch->fresh);
  for (size_t i = 0; i < batch->work->count; ++i) release_operands(&batch->matmuls[i]);
  free(batch->matmuls);
  bench_device_trim(batch->device);
}

void gemm_batch_run(void *context, uint64_t iterations) {
  gemm_batch *batch = context;
  for (uint64_t i = 0; i < iterations; ++i) bench_device_submit(batch->device, batch->recorded);
  const tl_point last = batch->device->last;
  for (uint64_t reached = 0; batch->spins && reached < last.value;) {
    BENCH_TRY(tl_semaphore_query(last.semaphore, &reached));
  }
  bench_device_wait(batch->device);
}

void gemm_batch_run_fresh(void *context, uint64_t iterations) {
  gemm_batch *batch = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    tl_list_reset(batch->fresh);
    record(batch, batch->fresh);
    bench_device_submit(batch->device, batch->fresh);
  }
  bench_device_wait(batch->device);
}

bool gemm_batch_verify(gemm_batch *batch, gemm_checker *checker, const char *who,
                       void (*run)(void *context, uint64_t iterations), void *context) {
  const unsigned char poison = GEMM_POISON;
  tl_list *before = bench_device_begin(batch->device);
  tl_list *after = bench_device_begin(batch->device);
  size_t count = 0;
  const gemm_piece *pieces = gemm_checker_pieces(checker, &count);
  for (const gemm_piece *piece = pieces; piece < pieces + count; ++piece) {
    tl_buffer *c = batch->matmuls[piece->problem].c.buffer;
    memset(piece->host, poison, piece->size);
    BENCH_TRY(tl_list_fill(before, c, piece->offset, piece->size, &poison, 1));
    BENCH_TRY(tl_list_download(after, piece->host, c, piece->offset, piece->size));
  }
  bench_device_finish(batch->device, before);
  run(context, 1);
  bench_device_finish(batch->device, after);

  bench_error error;
  if (gemm_checker_check(checker, &error)) return true;
  bench_warn("%s: wrong result from %s: %s", batch->work->name, who, error.message);
  return false;
}

static tl_buffer *make_constant(bench_device *device, tl_list *list, uint64_t count, float value) {
  tl_buffer *buffer = bench_device_alloc(device, count * sizeof(float));
  BENCH_TRY(tl_list_fill(list, buffer, 0, count * sizeof(float), &value, sizeof(value)));
  return buffer;
}

bool gemm_check_constants(bench_device *device) {
  enum { COUNT = 40, M = 60, N = 80, K = 90, ELEMENTS = M * N };
  float *results = bench_alloc(COUNT * ELEMENTS, sizeof(float));
  tl_list *list = bench_device_begin(device);
  for (size_t i = 0; i < COUNT; ++i) {
    tl_buffer *ones = make_constant(device, list, M * K, 1);
    tl_buffer *twos = make_constant(device, list, K * N, 2);
    tl_buffer *c = make_constant(device, list, ELEMENTS, -1);
    const tl_matmul matmul = tl_matmul_make(TL_F32, M, N, K, ones, twos, c);
    BENCH_TRY(tl_list_matmul(list, &matmul));
    BENCH_TRY(tl_list_download(list, results + i * ELEMENTS, c, 0, tl_buffer_size(c)));
    release_operands(&matmul);
  }
  bench_device_finish(device, list);

  size_t i = 0;
  while (i < COUNT * ELEMENTS && results[i] == 180) ++i;
  const bool correct = i == COUNT * ELEMENTS;
  if (!correct) {
    bench_warn("ones by twos: C[%zu,%zu] of matmul %zu is %g, but must be 180", i % ELEMENTS / N,
               i % N, i / ELEMENTS, results[i]);
  }
  free(results);
  return correct;
}
