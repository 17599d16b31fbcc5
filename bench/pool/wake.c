// The case `wake`: how fast a sleeping pool gets its contents back.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/random.h"
#include "bench/common/timing.h"
#include "bench/pool/measure.h"

enum { MIB = 1 << 20 };

static void move_bytes(bench_device *device, tl_buffer *buffer, void *host, bool upload) {
  tl_list *list = bench_device_begin(device);
  const uint64_t bytes = tl_buffer_size(buffer);
  BENCH_TRY(upload ? tl_list_upload_borrowed(list, buffer, 0, host, bytes)
                   : tl_list_download(list, host, buffer, 0, bytes));
  bench_device_finish(device, list);
}

// The peer's turn comes while the pool sleeps, so that it never meets the unpinning after a wake.
static void take_turns(const pool_side *peer, tl_pool *pool, uint64_t bytes,
                       pool_figures *figures) {
  pool_transfer pinned = {.context = peer->context, .upload = true, .bytes = bytes};
  if (peer->copy) {
    pinned.host = memset(pool_peer_pin(peer, bytes), 1, bytes);
    peer->open_transfer(&pinned);
  }
  double seconds[POOL_SIDES][1 + BENCH_MIN_REPEATS];  // The first is a warm-up.
  for (size_t round = 0; round <= BENCH_MIN_REPEATS; ++round) {
    BENCH_TRY(tl_pool_sleep(pool, TL_SLEEP_KEEP));
    const double start = bench_now();
    if (peer->copy) peer->copy(&pinned, 1);
    const double between = bench_now();
    BENCH_TRY(tl_pool_wake(pool));
    seconds[POOL_OURS][round] = bench_now() - between;
    seconds[POOL_PEER][round] = peer->copy ? between - start : NAN;
  }
  for (size_t side = 0; side < POOL_SIDES; ++side) {
    figures->seconds[side] = bench_median(seconds[side] + 1, BENCH_MIN_REPEATS) / (double)bytes;
  }
  if (peer->copy) {
    peer->close_transfer(&pinned);
    pool_peer_unpin(peer, pinned.host);
  }
}

pool_figures pool_measure_wake(const pool_rig *rig, const char *name) {
  const pool_side *ours = &rig->sides[POOL_OURS];
  bench_device *device = ours->context;
  const uint64_t bytes = (uint64_t)(rig->emulated ? 16 : 512) * MIB;
  uint64_t *before = bench_alloc(bytes, 1);
  uint64_t *after = bench_alloc(bytes, 1);
  uint64_t random = 2;
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) before[i] = bench_random(&random);
  tl_pool *pool = ours->create_pool(device, 0);
  tl_buffer *buffer = NULL;
  BENCH_TRY(tl_queue_alloc(device->queue, pool, bytes, &buffer));
  move_bytes(device, buffer, before, true);

  pool_figures figures = {{NAN, NAN}, {NAN, NAN}, true};
  take_turns(&rig->sides[POOL_PEER], pool, bytes, &figures);

  move_bytes(device, buffer, after, false);
  figures.correct = memcmp(before, after, bytes) == 0;
  if (!figures.correct) bench_warn("%s: the pool woke with other bytes than it had", name);
  tl_buffer_release(buffer);
  ours->destroy_pool(device, pool);
  free(before);
  free(after);
  return figures;
}
