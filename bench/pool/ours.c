// Tideline's side. The context is the bench_device.
#include "bench/pool/side.h"

static void *create_pool(void *context, uint64_t budget) {
  const bench_device *device = context;
  const tl_pool_options options = {
      .struct_size = sizeof(options),
      .label = "benchmark",
      .budget_bytes = budget,
      .flags = device->info.flags & TL_DEVICE_ELASTIC ? TL_POOL_ELASTIC : 0};
  tl_pool *pool = NULL;
  BENCH_TRY(tl_pool_create(device->handle, &options, &pool));
  return pool;
}

static uint64_t peak_reserved(void *context, void *pool) {
  (void)context;
  tl_pool_stats stats = {.struct_size = sizeof(stats)};
  BENCH_TRY(tl_pool_get_stats(pool, &stats));
  return stats.peak_reserved_bytes;
}

static void destroy_pool(void *context, void *pool) {
  (void)context;
  BENCH_TRY(tl_pool_trim(pool, 0, NULL));
  tl_pool_release(pool);
}

static void create_queue(pool_lane *lane) {
  const bench_device *device = lane->context;
  tl_queue *queue = NULL;
  BENCH_TRY(tl_queue_create(device->handle, NULL, &queue));
  lane->queue = queue;
}

static void destroy_queue(pool_lane *lane) { tl_queue_release(lane->queue); }

static void play(const pool_lane *lane, const pool_step *steps, size_t count) {
  for (const pool_step *step = steps; step < steps + count; ++step) {
    tl_buffer **buffer = &lane->buffers[step->slot];
    if (step->frees) {
      BENCH_TRY(tl_queue_free(lane->queue, *buffer));
      tl_buffer_release(*buffer);
    } else {
      BENCH_TRY(tl_queue_alloc(lane->queue, lane->pool, step->bytes, buffer));
      BENCH_TRY(tl_buffer_address(*buffer, &lane->addresses[step->slot]));
    }
  }
}

static void finish(const pool_lane *lane) { BENCH_TRY(tl_queue_finish(lane->queue, TL_FOREVER)); }

static void open_transfer(pool_transfer *transfer) {
  const unsigned char zero = 0;
  transfer->buffer = bench_device_alloc(transfer->context, transfer->bytes);
  tl_list *list = bench_device_begin(transfer->context);
  BENCH_TRY(tl_list_fill(list, transfer->buffer, 0, transfer->bytes, &zero, 1));
  bench_device_finish(transfer->context, list);
}

static void copy(void *context, uint64_t iterations) {
  const pool_transfer *transfer = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    tl_list *list = bench_device_begin(transfer->context);
    if (transfer->upload) {
      BENCH_TRY(
          tl_list_upload_borrowed(list, transfer->buffer, 0, transfer->host, transfer->bytes));
    } else {
      BENCH_TRY(tl_list_download(list, transfer->host, transfer->buffer, 0, transfer->bytes));
    }
    bench_device_finish(transfer->context, list);
  }
}

static void close_transfer(pool_transfer *transfer) {
  const bench_device *device = transfer->context;
  tl_buffer_release(transfer->buffer);
  BENCH_TRY(tl_queue_finish(device->queue, TL_FOREVER));
  BENCH_TRY(tl_pool_trim(tl_device_pool(device->handle), 0, NULL));
}

pool_side pool_ours(bench_device *device) {
  return (pool_side){.name = "Tideline",
                     .context = device,
                     .create_pool = create_pool,
                     .peak_reserved = peak_reserved,
                     .destroy_pool = destroy_pool,
                     .create_queue = create_queue,
                     .destroy_queue = destroy_queue,
                     .play = play,
                     .finish = finish,
                     .open_transfer = open_transfer,
                     .copy = copy,
                     .close_transfer = close_transfer};
}
