// The driver's side. The context is a bench_cuda.
#include <stdlib.h>

#include "bench/common/peer_cuda.h"
#include "bench/pool/side.h"

#define CALL(context, name, ...) \
  require(context, ((const bench_cuda *)(context))->name(__VA_ARGS__), #name)

static void require(const bench_cuda *cuda, CUresult result, const char *name) {
  if (result == CUDA_SUCCESS) return;
  bench_error error;
  bench_cuda_check(cuda, result, name, &error);
  bench_exit(BENCH_EXIT_FAILED, "the peer: %s", error.message);
}

static void *create_pool(void *context, uint64_t budget) {
  (void)budget;
  const bench_cuda *cuda = context;
  const CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = cuda->device}};
  CUmemoryPool pool = NULL;
  CALL(cuda, cuMemPoolCreate, &pool, &properties);
  cuuint64_t threshold = UINT64_MAX;
  CALL(cuda, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  return pool;
}

static uint64_t peak_reserved(void *context, void *pool) {
  cuuint64_t bytes = 0;
  CALL(context, cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &bytes);
  return bytes;
}

static void destroy_pool(void *context, void *pool) {
  CALL(context, cuMemPoolTrimTo, pool, 0);
  CALL(context, cuMemPoolDestroy, pool);
}

static CUstream create_stream(void *context) {
  CUstream stream = NULL;
  CALL(context, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

static void create_queue(pool_lane *lane) { lane->queue = create_stream(lane->context); }

static void destroy_queue(pool_lane *lane) { CALL(lane->context, cuStreamDestroy, lane->queue); }

static void enter_thread(void *context) {
  const bench_cuda *cuda = context;
  CALL(cuda, cuCtxSetCurrent, cuda->context);
}

// An empty block costs the driver nothing, as in any allocator that is built on it.
static void play(const pool_lane *lane, const pool_step *steps, size_t count) {
  for (const pool_step *step = steps; step < steps + count; ++step) {
    uint64_t *address = &lane->addresses[step->slot];
    if (step->frees) {
      if (*address) CALL(lane->context, cuMemFreeAsync, *address, lane->queue);
    } else {
      CUdeviceptr block = 0;
      if (step->bytes) {
        CALL(lane->context, cuMemAllocFromPoolAsync, &block, step->bytes, lane->pool, lane->queue);
      }
      *address = block;
    }
  }
}

static void finish(const pool_lane *lane) { CALL(lane->context, cuStreamSynchronize, lane->queue); }

static void open_transfer(pool_transfer *transfer) {
  CUdeviceptr address = 0;
  CALL(transfer->context, cuMemAlloc, &address, transfer->bytes);
  transfer->address = address;
  transfer->queue = create_stream(transfer->context);
  CALL(transfer->context, cuMemsetD8Async, address, 0, transfer->bytes, transfer->queue);
  CALL(transfer->context, cuStreamSynchronize, transfer->queue);
}

static void copy(void *context, uint64_t iterations) {
  const pool_transfer *transfer = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    if (transfer->upload) {
      CALL(transfer->context, cuMemcpyHtoDAsync, transfer->address, transfer->host, transfer->bytes,
           transfer->queue);
    } else {
      CALL(transfer->context, cuMemcpyDtoHAsync, transfer->host, transfer->address, transfer->bytes,
           transfer->queue);
    }
    CALL(transfer->context, cuStreamSynchronize, transfer->queue);
  }
}

static void close_transfer(pool_transfer *transfer) {
  CALL(transfer->context, cuStreamDestroy, transfer->queue);
  CALL(transfer->context, cuMemFree, transfer->address);
}

pool_side pool_peer_open(uint32_t ordinal) {
  bench_cuda *cuda = bench_alloc(1, sizeof(bench_cuda));
  bench_error error;
  if (!bench_cuda_open(ordinal, cuda, &error)) {
    bench_exit(BENCH_EXIT_FAILED, "the peer: %s", error.message);
  }
  int has_pools = 0;
  CALL(cuda, cuDeviceGetAttribute, &has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
       cuda->device);
  return (pool_side){.name = "the driver",
                     .context = cuda,
                     .create_pool = has_pools ? create_pool : NULL,
                     .peak_reserved = peak_reserved,
                     .destroy_pool = destroy_pool,
                     .create_queue = create_queue,
                     .destroy_queue = destroy_queue,
                     .enter_thread = enter_thread,
                     .play = play,
                     .finish = finish,
                     .open_transfer = open_transfer,
                     .copy = copy,
                     .close_transfer = close_transfer};
}

void *pool_peer_pin(const pool_side *peer, uint64_t bytes) {
  void *memory = NULL;
  CALL(peer->context, cuMemHostAlloc, &memory, bytes, 0);
  return memory;
}

void pool_peer_unpin(const pool_side *peer, void *memory) {
  CALL(peer->context, cuMemFreeHost, memory);
}

void pool_peer_close(const pool_side *peer) {
  bench_cuda_close(peer->context);
  free(peer->context);
}
