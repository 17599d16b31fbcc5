#include "examples/gpt2/stats.h"

#include <inttypes.h>
#include <time.h>

#include "examples/gpt2/errors.h"

enum { WARM_UP_TOKENS = 8 };  // By then the step has become a graph.

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool get_reserved(tl_device *device, uint64_t *out_bytes) {
  tl_pool_stats pool = {.struct_size = sizeof pool};
  const bool got = ok(tl_pool_get_stats(tl_device_pool(device), &pool));
  *out_bytes = pool.reserved_bytes;
  return got;
}

gpt2_stats stats_start(void) { return (gpt2_stats){.start = now()}; }

bool stats_note(gpt2_stats *stats, tl_device *device, const gpt2_decoder *decoder) {
  stats->last = now();
  if (decoder->taken == 1) {
    stats->first = stats->last;
  }
  return decoder->taken > WARM_UP_TOKENS || get_reserved(device, &stats->warm_reserved_bytes);
}

// Each step after the first reads the weights once, and the cache up to its position.
static void print_decoding(const gpt2_stats *stats, const gpt2_weights *weights,
                           const gpt2_decoder *decoder) {
  const double rate = (decoder->taken - 1) / (stats->last - stats->first);
  const double mean_positions = decoder->request.prompt_length + decoder->taken / 2.0;
  const double bytes =
      (double)weights_bytes_per_token(weights) + mean_positions * (double)step_cache_bytes(weights);
  fprintf(stderr, "decoding: %.1f tokens/s, after the first\n", rate);
  fprintf(stderr, "read per token: %.0f bytes, the weights and the mean KV cache\n", bytes);
}

static bool print_cache(const gpt2_cache *cache) {
  fprintf(stderr, "cache: %" PRIu64 " bytes, %s\n", tl_buffer_current_size(cache->buffer),
          cache->pool ? "grown in place" : "fixed");
  tl_pool_stats pool = {.struct_size = sizeof pool};
  if (cache->pool && !ok(tl_pool_get_stats(cache->pool, &pool))) {
    return false;
  }
  fprintf(stderr, "reserved apart for the cache: %" PRIu64 " bytes\npage: %" PRIu64 " bytes\n",
          pool.reserved_bytes, pool.page_bytes);
  return true;
}

bool stats_print(const gpt2_stats *stats, tl_device *device, const gpt2_weights *weights,
                 const gpt2_decoder *decoder) {
  tl_device_info info = {.struct_size = sizeof info};
  tl_queue_counters counters = {.struct_size = sizeof counters};
  uint64_t reserved;
  if (!ok(tl_device_get_info(device, &info)) || !get_reserved(device, &reserved) ||
      !ok(tl_queue_get_counters(decoder->queue, &counters))) {
    return false;
  }
  fprintf(stderr, "device: %s, %s, %s\n", info.name,
          info.flags & TL_DEVICE_LEGACY_SYNC ? "legacy sync" : "asynchronous",
          info.flags & TL_DEVICE_NO_POOLS ? "no pools" : "pools");
  fprintf(stderr, "first token: %.2f ms\n", (stats->first - stats->start) * 1e3);
  fprintf(stderr, "overall: %.1f tokens/s, with the prompt\n",
          decoder->taken / (stats->last - stats->start));
  if (decoder->taken > 1) {
    print_decoding(stats, weights, decoder);
  }
  fprintf(stderr, "steps: %u\ngraph launches: %" PRIu64 "\n", decoder->submitted, counters.graphs);
  fprintf(stderr, "reserved after warm-up: %" PRIu64 " bytes\n", stats->warm_reserved_bytes);
  fprintf(stderr, "reserved at the end: %" PRIu64 " bytes\n", reserved);
  return print_cache(&decoder->state.cache);
}
