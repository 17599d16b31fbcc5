#include "bench/semaphores/ours.h"

static void record_fill(tl_list *list, tl_buffer *target, float value) {
  BENCH_TRY(tl_list_fill(list, target, 0, SEM_BYTES, &value, sizeof value));
}

void sem_ours_open(bench_device *device, sem_ours *out_ours) {
  *out_ours = (sem_ours){.device = device,
                         .weights = bench_device_alloc(device, SEM_BYTES),
                         .output = bench_device_alloc(device, SEM_BYTES)};
  for (int i = 0; i < 2; ++i) {
    BENCH_TRY(tl_queue_create(device->handle, NULL, &out_ours->queues[i]));
    BENCH_TRY(tl_semaphore_create(device->handle, NULL, &out_ours->last[i].semaphore));
    out_ours->stages[i] = bench_device_begin(device);
    out_ours->fills[i] = bench_device_begin(device);
    record_fill(out_ours->fills[i], out_ours->output, sem_fill_value(i));
  }
  BENCH_TRY(tl_queue_create(device->handle, NULL, &out_ours->lender));
  BENCH_TRY(tl_queue_wrap(device->handle, tl_queue_native_stream(out_ours->lender), NULL,
                          &out_ours->wrapped));
  const sem_matrix weights = sem_weights();
  tl_list *list = bench_device_begin(device);
  BENCH_TRY(tl_list_upload(list, out_ours->weights, 0, &weights, sizeof weights));
  bench_device_finish(device, list);
}

void sem_ours_close(sem_ours *ours) {
  for (int i = 0; i < 2; ++i) {
    tl_list_release(ours->fills[i]);
    tl_list_release(ours->stages[i]);
    tl_semaphore_release(ours->last[i].semaphore);
    tl_queue_release(ours->queues[i]);
  }
  tl_queue_release(ours->wrapped);
  tl_queue_release(ours->lender);
  tl_buffer_release(ours->weights);
  tl_buffer_release(ours->output);
}

void sem_ours_poison(sem_ours *ours) {
  const uint8_t poison = SEM_POISON;
  tl_list *list = bench_device_begin(ours->device);
  BENCH_TRY(tl_list_fill(list, ours->output, 0, SEM_BYTES, &poison, sizeof poison));
  bench_device_finish(ours->device, list);
}

sem_matrix sem_ours_read(sem_ours *ours) {
  sem_matrix output;
  tl_list *list = bench_device_begin(ours->device);
  BENCH_TRY(tl_list_download(list, &output, ours->output, 0, sizeof output));
  bench_device_finish(ours->device, list);
  return output;
}

void sem_submit(tl_queue *queue, const tl_point *wait, tl_list *list, const tl_point *signal) {
  const tl_submission submission = {.struct_size = sizeof(submission),
                                    .waits = wait,
                                    .wait_count = wait ? 1 : 0,
                                    .list = list,
                                    .signals = signal,
                                    .signal_count = 1};
  BENCH_TRY(tl_queue_submit(queue, &submission));
}

void sem_wait_for(tl_point point) {
  BENCH_TRY(tl_semaphore_wait(point.semaphore, point.value, TL_FOREVER));
}

static void advance(sem_ours *ours, size_t side, const tl_point *wait, tl_list *list) {
  ++ours->last[side].value;
  sem_submit(ours->queues[side], wait, list, &ours->last[side]);
}

static void run_submit(void *context, uint64_t iterations) {
  sem_ours *ours = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    advance(ours, 0, NULL, ours->fills[sem_is_last(i, iterations)]);
  }
  sem_wait_for(ours->last[0]);
}

static void run_hop(void *context, uint64_t iterations) {
  sem_ours *ours = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    advance(ours, i % 2, &ours->last[1 - i % 2], ours->fills[sem_is_last(i, iterations)]);
  }
  sem_wait_for(ours->last[(iterations - 1) % 2]);
}

static void run_round_trip(void *context, uint64_t iterations) {
  sem_ours *ours = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    advance(ours, 0, NULL, ours->fills[sem_is_last(i, iterations)]);
    sem_wait_for(ours->last[0]);
  }
}

static void pipeline_step(sem_ours *ours, uint64_t step) {
  tl_list *produce = ours->stages[0];
  tl_buffer *input = NULL;
  BENCH_TRY(tl_list_alloc(produce, NULL, SEM_BYTES, &input));
  record_fill(produce, input, sem_step_value(step));
  const tl_point room = {ours->last[1].semaphore, ours->last[1].value + 1 - SEM_PIPELINE_DEPTH};
  advance(ours, 0, step >= SEM_PIPELINE_DEPTH ? &room : NULL, produce);
  tl_list_reset(produce);

  tl_list *consume = ours->stages[1];
  tl_matmul matmul =
      tl_matmul_make(TL_F32, SEM_SIDE, SEM_SIDE, SEM_SIDE, input, ours->weights, ours->output);
  matmul.beta = step > 0 ? 1.0F : 0.0F;
  BENCH_TRY(tl_list_matmul(consume, &matmul));
  BENCH_TRY(tl_list_free(consume, input));
  advance(ours, 1, &ours->last[0], consume);
  tl_list_reset(consume);
  tl_buffer_release(input);
}

static void run_pipeline(void *context, uint64_t iterations) {
  sem_ours *ours = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    for (uint64_t step = 0; step < SEM_PIPELINE_STEPS; ++step) pipeline_step(ours, step);
    sem_wait_for(ours->last[1]);
  }
}

static void run_by_address(void *context, uint64_t iterations) {
  sem_ours *ours = context;
  tl_buffer *memory = tl_device_address_space(ours->device->handle);
  tl_matmul matmul = tl_matmul_make(TL_F32, SEM_SIDE, SEM_SIDE, SEM_SIDE, memory, memory, memory);
  BENCH_TRY(tl_buffer_address(ours->weights, &matmul.a.offset));
  BENCH_TRY(tl_buffer_address(ours->output, &matmul.c.offset));
  matmul.b.offset = matmul.a.offset;
  const tl_submission submission = {.struct_size = sizeof(submission), .list = ours->stages[0]};
  for (uint64_t i = 0; i < iterations; ++i) {
    BENCH_TRY(tl_list_matmul(submission.list, &matmul));
    BENCH_TRY(tl_queue_submit(ours->wrapped, &submission));
    tl_list_reset(submission.list);
  }
  BENCH_TRY(tl_queue_finish(ours->wrapped, TL_FOREVER));
}

void (*const sem_ours_runs[SEM_WORK_COUNT])(void *context, uint64_t iterations) = {
    [SEM_SUBMIT] = run_submit,         [SEM_HOP] = run_hop,
    [SEM_ROUND_TRIP] = run_round_trip, [SEM_PIPELINE] = run_pipeline,
    [SEM_BY_ADDRESS] = run_by_address,
};
