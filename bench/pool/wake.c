// The case `wake`: how fast a sleeping pool gets its contents back.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/timing.h"
#include "bench/pool/measure.h"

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
  const uint64_t bytes = pool_transfer_bytes(rig);
  uint64_t *before = pool_random_words(bytes, 2);
  uint64_t *after = bench_alloc(bytes, 1);
  tl_pool *pool = ours->create_pool(device, 0);
  tl_buffer *buffer = NULL;
  BENCH_TRY(tl_queue_alloc(device->queue, pool, bytes, &buffer));
  pool_transfer contents = {
      .context = device, .upload = true, .host = before, .bytes = bytes, .buffer = buffer};
  ours->copy(&contents, 1);

  pool_figures figures = {{NAN, NAN}, {NAN, NAN}, true};
  take_turns(&rig->sides[POOL_PEER], pool, bytes, &figures);

  contents.upload = false;
  contents.host = after;
  ours->copy(&contents, 1);
  figures.correct = memcmp(before, after, bytes) == 0;
  if (!figures.correct) bench_warn("%s: the pool woke with other bytes than it had", name);
  tl_buffer_release(buffer);
  ours->destroy_pool(device, pool);
  free(before);
  free(after);
  return figures;
}
