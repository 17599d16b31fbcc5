#include "bench/stress/sources.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "bench/stress/elastic.h"

// The threads' tight pools come last.
enum { SECOND, HOST_SHARED, PINNED, LENDER, SCARCE, STRETCHED, FIRST_TIGHT };

struct stress_pool {
  tl_pool *handle;
  const char *label;
  uint64_t budget;
};

// What an import borrows: host memory, or else a buffer whose address it takes.
typedef struct loan {
  stress_rig *rig;
  uint8_t *bytes;
  uint64_t size;
  tl_buffer *buffer;
} loan;

static stress_pool open_pool(stress_rig *rig, const char *label, tl_memory_kind kind,
                             uint64_t budget, bool elastic) {
  const tl_pool_options options = {sizeof(options),
                                   label,
                                   budget,
                                   kind,
                                   elastic ? TL_POOL_ELASTIC : 0,
                                   elastic ? STRESS_PAGE_BYTES : 0};
  stress_pool pool = {.label = label, .budget = budget};
  STRESS_TRY(rig, tl_pool_create(rig->device.handle, &options, &pool.handle));
  return pool;
}

void stress_sources_open(stress_rig *rig) {
  const uint64_t shares = rig->threads * STRESS_SHARE_BYTES;
  stress_pool *pools = rig->pools = bench_alloc(FIRST_TIGHT + rig->threads, sizeof(stress_pool));
  const bool elastic = rig->device.info.flags & TL_DEVICE_ELASTIC;
  pools[SECOND] = open_pool(rig, "second", TL_MEMORY_DEVICE, 0, elastic);
  pools[HOST_SHARED] = open_pool(rig, "host-shared", TL_MEMORY_HOST_SHARED, shares, false);
  pools[PINNED] = open_pool(rig, "pinned", TL_MEMORY_PINNED_HOST, shares, false);
  pools[LENDER] = open_pool(rig, "lender", TL_MEMORY_DEVICE, 0, false);
  pools[SCARCE] = open_pool(rig, "scarce", TL_MEMORY_DEVICE, STRESS_SCARCE_BYTES, elastic);
  pools[STRETCHED] = open_pool(rig, "stretched", TL_MEMORY_DEVICE,
                               (uint64_t)STRESS_ELASTIC_PAGES * STRESS_PAGE_BYTES,
                               rig->device.info.page_bytes != 0);
  for (size_t i = 0; i < rig->threads; ++i) {
    pools[FIRST_TIGHT + i] = open_pool(rig, "tight", TL_MEMORY_DEVICE, STRESS_SHARE_BYTES, elastic);
  }
}

tl_pool *stress_pool_of(const stress_rig *rig, stress_source source, uint64_t thread) {
  switch (source) {
    case STRESS_SECOND_POOL:
      return rig->pools[SECOND].handle;
    case STRESS_TIGHT_POOL:
      return rig->pools[FIRST_TIGHT + thread].handle;
    case STRESS_HOST_SHARED_POOL:
      return rig->pools[HOST_SHARED].handle;
    case STRESS_PINNED_POOL:
      return rig->pools[PINNED].handle;
    default:
      return NULL;
  }
}

// ---- Statistics ----

static void require_of(const stress_rig *rig, const stress_pool *pool, const tl_pool_stats *stats,
                       bool holds, const char *rule) {
  if (holds) return;
  stress_fail(rig,
              "the pool '%s' breaks the rule that %s: live %" PRIu64 ", pending %" PRIu64
              ", cached %" PRIu64 ", slab %" PRIu64 " (peak %" PRIu64 "), reserved %" PRIu64
              " (peak %" PRIu64 "), budget %" PRIu64,
              pool->label, rule, stats->live_bytes, stats->pending_bytes, stats->cached_bytes,
              stats->slab_bytes, stats->peak_slab_bytes, stats->reserved_bytes,
              stats->peak_reserved_bytes, stats->budget_bytes);
}

static tl_pool_stats check_stats(const stress_rig *rig, const stress_pool *pool) {
  tl_pool_stats stats = {.struct_size = sizeof(stats)};
  STRESS_TRY(rig, tl_pool_get_stats(pool->handle, &stats));
  require_of(rig, pool, &stats,
             stats.live_bytes + stats.pending_bytes + stats.cached_bytes == stats.slab_bytes &&
                 stats.slab_bytes <= stats.reserved_bytes,
             "live + pending + cached = slab <= reserved");
  require_of(rig, pool, &stats,
             stats.slab_bytes <= stats.peak_slab_bytes &&
                 stats.reserved_bytes <= stats.peak_reserved_bytes,
             "no figure is above its peak");
  require_of(rig, pool, &stats, pool->budget == 0 || stats.peak_slab_bytes <= pool->budget,
             "its slabs stay within its budget");
  return stats;
}

static void check_empty(stress_rig *rig, const stress_pool *pool) {
  tl_pool_stats stats = check_stats(rig, pool);
  require_of(rig, pool, &stats, stats.live_bytes == 0, "nothing is live once all is released");
  STRESS_TRY(rig, tl_pool_trim(pool->handle, 0, NULL));
  stats = check_stats(rig, pool);
  stress_count(&rig->counts.moved_pages, stats.moved_pages);
  require_of(rig, pool, &stats, stats.slab_bytes == 0, "a trim gives back every idle slab");
}

void stress_sources_close(stress_rig *rig) {
  while (rig->counts.import_callbacks < rig->counts.imports) sched_yield();
  check_empty(rig, &(stress_pool){tl_device_pool(rig->device.handle), "device", 0});
  for (size_t i = 0; i < FIRST_TIGHT + rig->threads; ++i) {
    check_empty(rig, &rig->pools[i]);
    tl_pool_release(rig->pools[i].handle);
  }
  free(rig->pools);
}

// ---- Refusals and imports ----
// These use the device's first queue, where nothing ever parks: an alloc's refusal is its result,
// and a wait depends on no other thread.

void stress_overdraw(stress_rig *rig, const uint64_t sizes[STRESS_OVERDRAFTS]) {
  const stress_pool *pool = &rig->pools[SCARCE];
  tl_buffer *buffers[STRESS_OVERDRAFTS] = {0};
  uint64_t granted = 0;
  for (size_t i = 0; i < STRESS_OVERDRAFTS; ++i) {
    const tl_status status = tl_queue_alloc(rig->device.queue, pool->handle, sizes[i], &buffers[i]);
    if (status == TL_OUT_OF_MEMORY) {
      stress_count(&rig->counts.refusals, 1);
    } else {
      stress_require(rig, status, "tl_queue_alloc");
      granted += sizes[i];
    }
  }
  const tl_pool_stats stats = check_stats(rig, pool);
  require_of(rig, pool, &stats, granted <= stats.live_bytes, "what it has granted is live");
  for (size_t i = 0; i < STRESS_OVERDRAFTS; ++i) tl_buffer_release(buffers[i]);
}

void stress_stretch(stress_rig *rig, uint64_t seed) {
  if (rig->device.info.page_bytes) stress_elastic_episode(rig, rig->pools[STRETCHED].handle, seed);
}

// Spoils host memory, so that a call that comes before the last use changes a result.
static void end_loan(void *user_data) {
  loan *ended = user_data;
  stress_rig *rig = ended->rig;
  if (ended->bytes) explicit_bzero(ended->bytes, ended->size);
  free(ended->bytes);
  tl_buffer_release(ended->buffer);
  free(ended);
  // Whoever sees the count also sees the buffer released.
  atomic_fetch_add_explicit(&rig->counts.import_callbacks, 1, memory_order_release);
}

static uint64_t borrow_device_memory(loan *lent, const uint8_t *contents, uint64_t skew) {
  const stress_rig *rig = lent->rig;
  tl_submission submission = {.struct_size = sizeof(submission), .label = "loan"};
  STRESS_TRY(rig, tl_list_create(rig->device.handle, &submission.list));
  STRESS_TRY(rig,
             tl_list_alloc(submission.list, rig->pools[LENDER].handle, lent->size, &lent->buffer));
  STRESS_TRY(rig, tl_list_upload(submission.list, lent->buffer, skew, contents, lent->size - skew));
  STRESS_TRY(rig, tl_queue_submit(rig->device.queue, &submission));
  tl_list_release(submission.list);
  STRESS_TRY(rig, tl_queue_finish(rig->device.queue, TL_FOREVER));
  uint64_t address = 0;
  STRESS_TRY(rig, tl_buffer_address(lent->buffer, &address));
  return address;
}

tl_buffer *stress_import(stress_rig *rig, stress_source source, const uint8_t *contents,
                         uint64_t size, uint64_t skew) {
  loan *lent = bench_alloc(1, sizeof(loan));
  *lent = (loan){.rig = rig, .size = skew + size};
  tl_import import = {.struct_size = sizeof(import),
                      .usage = TL_USAGE_TRANSFER | TL_USAGE_DISPATCH,
                      .size = size,
                      .release = end_loan,
                      .release_data = lent};
  if (source == STRESS_HOST_IMPORT) {
    lent->bytes = bench_alloc(lent->size, 1);
    import.kind = TL_MEMORY_IMPORTED_HOST;
    import.usage |= TL_USAGE_MAP;
    import.pointer = memcpy(lent->bytes + skew, contents, size);
  } else {
    const uint64_t address = borrow_device_memory(lent, contents, skew);
    import.kind = TL_MEMORY_IMPORTED_DEVICE;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address is a number.
    import.pointer = (void *)(uintptr_t)(address + skew);
  }
  tl_buffer *buffer = NULL;
  stress_count(&rig->counts.imports, 1);
  STRESS_TRY(rig, tl_buffer_import(rig->device.handle, &import, &buffer));
  return buffer;
}
