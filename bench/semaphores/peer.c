#include "bench/semaphores/peer.h"

#define CALL(peer, name, ...) require(peer, (peer)->cuda.name(__VA_ARGS__), #name)

extern const unsigned char sem_peer_image[];

static void require(const sem_peer *peer, CUresult result, const char *name) {
  if (result == CUDA_SUCCESS) return;
  bench_error error;
  bench_cuda_check(&peer->cuda, result, name, &error);
  bench_exit(BENCH_EXIT_FAILED, "the peer: %s", error.message);
}

static void create_pool(sem_peer *peer) {
  int supported = 0;
  CALL(peer, cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
       peer->cuda.device);
  if (!supported) return;
  const CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = peer->cuda.device}};
  CALL(peer, cuMemPoolCreate, &peer->pool, &properties);
  cuuint64_t threshold = UINT64_MAX;
  CALL(peer, cuMemPoolSetAttribute, peer->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
}

void sem_peer_open(uint32_t ordinal, sem_peer *out_peer) {
  sem_peer *peer = out_peer;
  *peer = (sem_peer){0};
  bench_error error;
  if (!bench_cuda_open(ordinal, &peer->cuda, &error)) {
    bench_exit(BENCH_EXIT_FAILED, "the peer: %s", error.message);
  }
  CALL(peer, cuModuleLoadData, &peer->module, sem_peer_image);
  CALL(peer, cuModuleGetFunction, &peer->fill, peer->module, "sem_fill");
  CALL(peer, cuModuleGetFunction, &peer->matmul, peer->module, "sem_matmul");
  for (int i = 0; i < 2; ++i) {
    CALL(peer, cuStreamCreate, &peer->streams[i], CU_STREAM_NON_BLOCKING);
    CALL(peer, cuEventCreate, &peer->last[i], CU_EVENT_DISABLE_TIMING);
  }
  for (int i = 0; i < SEM_PIPELINE_DEPTH; ++i) {
    CALL(peer, cuEventCreate, &peer->consumed[i], CU_EVENT_DISABLE_TIMING);
  }
  create_pool(peer);
  CALL(peer, cuMemAlloc, &peer->weights, SEM_BYTES);
  CALL(peer, cuMemAlloc, &peer->output, SEM_BYTES);
  const sem_matrix weights = sem_weights();
  CALL(peer, cuMemcpyHtoDAsync, peer->weights, &weights, sizeof weights, peer->streams[0]);
  CALL(peer, cuStreamSynchronize, peer->streams[0]);
}

void sem_peer_close(sem_peer *peer) {
  for (int i = 0; i < 2; ++i) {
    CALL(peer, cuStreamSynchronize, peer->streams[i]);
    CALL(peer, cuStreamDestroy, peer->streams[i]);
    CALL(peer, cuEventDestroy, peer->last[i]);
  }
  for (int i = 0; i < SEM_PIPELINE_DEPTH; ++i) CALL(peer, cuEventDestroy, peer->consumed[i]);
  CALL(peer, cuMemFree, peer->weights);
  CALL(peer, cuMemFree, peer->output);
  if (peer->pool) CALL(peer, cuMemPoolDestroy, peer->pool);
  CALL(peer, cuModuleUnload, peer->module);
  bench_cuda_close(&peer->cuda);
}

void sem_peer_poison(const sem_peer *peer) {
  CALL(peer, cuMemsetD8Async, peer->output, SEM_POISON, SEM_BYTES, peer->streams[0]);
  CALL(peer, cuStreamSynchronize, peer->streams[0]);
}

sem_matrix sem_peer_read(const sem_peer *peer) {
  sem_matrix output;
  CALL(peer, cuMemcpyDtoHAsync, &output, peer->output, sizeof output, peer->streams[0]);
  CALL(peer, cuStreamSynchronize, peer->streams[0]);
  return output;
}

static void fill_and_record(const sem_peer *peer, size_t side, CUdeviceptr target, float value) {
  void *parameters[] = {&target, &value};
  CALL(peer, cuLaunchKernel, peer->fill, 1, 1, 1, SEM_ELEMENTS / 4, 1, 1, 0, peer->streams[side],
       parameters, NULL);
  CALL(peer, cuEventRecord, peer->last[side], peer->streams[side]);
}

static void spin(const sem_peer *peer, CUevent event) {
  CUresult result = CUDA_ERROR_NOT_READY;
  while (result == CUDA_ERROR_NOT_READY) result = peer->cuda.cuEventQuery(event);
  require(peer, result, "cuEventQuery");
}

static void run_submit(void *context, uint64_t iterations) {
  const sem_peer *peer = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    fill_and_record(peer, 0, peer->output, sem_fill_value(sem_is_last(i, iterations)));
  }
  spin(peer, peer->last[0]);
}

// A wait takes the event's latest record, so the event can be recorded again straight away.
static void run_hop(void *context, uint64_t iterations) {
  const sem_peer *peer = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    if (i > 0) CALL(peer, cuStreamWaitEvent, peer->streams[i % 2], peer->last[1 - i % 2], 0);
    fill_and_record(peer, i % 2, peer->output, sem_fill_value(sem_is_last(i, iterations)));
  }
  spin(peer, peer->last[(iterations - 1) % 2]);
}

static void run_round_trip(void *context, uint64_t iterations) {
  const sem_peer *peer = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    fill_and_record(peer, 0, peer->output, sem_fill_value(sem_is_last(i, iterations)));
    spin(peer, peer->last[0]);
  }
}

static void pipeline_step(sem_peer *peer, uint64_t step) {
  CUevent consumed = peer->consumed[step % SEM_PIPELINE_DEPTH];
  if (step >= SEM_PIPELINE_DEPTH) CALL(peer, cuStreamWaitEvent, peer->streams[0], consumed, 0);
  CUdeviceptr input = 0;
  CALL(peer, cuMemAllocFromPoolAsync, &input, SEM_BYTES, peer->pool, peer->streams[0]);
  fill_and_record(peer, 0, input, sem_step_value(step));

  float beta = step > 0 ? 1.0F : 0.0F;
  void *parameters[] = {&input, &peer->weights, &peer->output, &beta};
  CALL(peer, cuStreamWaitEvent, peer->streams[1], peer->last[0], 0);
  CALL(peer, cuLaunchKernel, peer->matmul, SEM_SIDE, 1, 1, SEM_SIDE, 1, 1, 0, peer->streams[1],
       parameters, NULL);
  CALL(peer, cuMemFreeAsync, input, peer->streams[1]);
  CALL(peer, cuEventRecord, consumed, peer->streams[1]);
}

static void run_pipeline(void *context, uint64_t iterations) {
  sem_peer *peer = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    for (uint64_t step = 0; step < SEM_PIPELINE_STEPS; ++step) pipeline_step(peer, step);
    spin(peer, peer->consumed[(SEM_PIPELINE_STEPS - 1) % SEM_PIPELINE_DEPTH]);
  }
}

static void run_by_address(void *context, uint64_t iterations) {
  sem_peer *peer = context;
  float beta = 0;
  void *parameters[] = {&peer->weights, &peer->weights, &peer->output, &beta};
  for (uint64_t i = 0; i < iterations; ++i) {
    CALL(peer, cuLaunchKernel, peer->matmul, SEM_SIDE, 1, 1, SEM_SIDE, 1, 1, 0, peer->streams[0],
         parameters, NULL);
  }
  CALL(peer, cuStreamSynchronize, peer->streams[0]);
}

void (*const sem_peer_runs[SEM_WORK_COUNT])(void *context, uint64_t iterations) = {
    [SEM_SUBMIT] = run_submit,         [SEM_HOP] = run_hop,
    [SEM_ROUND_TRIP] = run_round_trip, [SEM_PIPELINE] = run_pipeline,
    [SEM_BY_ADDRESS] = run_by_address,
};
