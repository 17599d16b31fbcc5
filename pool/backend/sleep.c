#include "pool/backend/sleep.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "pool/backend/elastic.h"
#include "pool/core/reclaim.h"
#include "tideline/elastic.h"

// A wake maps this much while the copy before it runs.
#define PIECE_BYTES (32 * TL_MIB)

struct tl_backup {
  tl_task task;
  tl_lanes *lanes;  // Retained while that task is queued.
  char *bytes;      // Pinned.
  uint64_t size;
};

// ---- Readers ----

uint8_t tl_sleep_reader_enter(tl_pool_set *pool_set) {
  const uint8_t phase = atomic_load_explicit(&pool_set->phase, memory_order_relaxed);
  ++pool_set->readers[phase];
  return phase + 1;
}

void tl_sleep_reader_leave(tl_pool_set *pool_set, uint8_t reader) {
  --pool_set->readers[reader - 1];
}

// New runs count in the other phase, so steady traffic cannot hold a sleep off. A run may have read
// its phase long before it entered, so both are awaited.
static void await_runs(tl_pool_set *pool_set) {
  for (int turn = 0; turn < 2; ++turn) {
    const uint8_t old = atomic_fetch_xor(&pool_set->phase, 1);
    for (const uint64_t start = tl_now_ns(); pool_set->readers[old] > 0;) {
      (void)tl_nap(start, TL_FOREVER);
    }
  }
}

tl_status tl_pool_check_awake(const tl_pool *pool) {
  return pool->refuses_work ? tl_pool_refuse_asleep(pool) : TL_OK;
}

static void refuse_work(tl_pool *pool, bool refuses) {
  pool->refuses_work = refuses;
  pool->pool_set->sleepers += refuses ? 1 : -1;
}

// The pool is locked.
static void refuse_allocs(tl_pool *pool, bool refuses) {
  pool->asleep = refuses;
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_heap_lock(heap);
    heap->asleep = refuses;
    tl_heap_unlock(heap);
  }
}

// ---- The contents ----

uint64_t tl_sleep_saved_bytes(const tl_pool *pool) {
  return pool->elastic->backup ? pool->elastic->backup->size : 0;
}

static void free_backup(tl_context *context, tl_backup *backup) {
  if (backup && backup->bytes) {
    TL_CU_UNDO(context, mem_free_host, backup->bytes);
  }
  tl_free(backup);
}

static void free_backup_later(tl_task *task) {
  tl_backup *backup = TL_CONTAINER(task, tl_backup, task);
  tl_lanes *lanes = backup->lanes;
  tl_scope scope;
  tl_context_enter_to_clean_up(lanes->context, &scope);
  free_backup(lanes->context, backup);
  tl_context_leave(&scope);
  tl_lanes_release(lanes);
}

void tl_sleep_abandon(tl_pool *pool) {
  free_backup(pool->lanes->context, pool->elastic->backup);
  if (pool->refuses_work) {
    refuse_work(pool, false);
  }
}

// The pages from `first` that make one piece: they follow each other on the device and on the host.
static tl_span piece_at(const tl_pages *pages, const tl_page *first) {
  tl_span piece = {tl_page_address(first), 0};
  for (const tl_page *page = first;
       page && piece.size < PIECE_BYTES && tl_page_address(page) == tl_span_end(piece) &&
       page->saved_at == first->saved_at + piece.size;
       page = tl_pages_next(page, TL_EVERYWHERE)) {
    piece.size += pages->page_bytes;
  }
  return piece;
}

// Copies every page to the host or, once it has memory again, back.
static tl_status issue_pieces(tl_pool *pool, const tl_backup *backup, tl_lane *lane, bool waking) {
  tl_pages *pages = &pool->elastic->pages;
  tl_span piece = {0};
  TL_EACH_PAGE(page, &pages->taken, TL_EVERYWHERE) {
    if (tl_page_address(page) < tl_span_end(piece)) {
      continue;
    }
    piece = piece_at(pages, page);
    TL_TRY(waking ? tl_pages_restore(pages, piece) : TL_OK);
    if (backup) {
      char *saved = backup->bytes + page->saved_at;
      TL_TRY(waking ? TL_CU(pages->context, memcpy_htod_async, piece.address, saved, piece.size,
                            lane->stream)
                    : TL_CU(pages->context, memcpy_dtoh_async, saved, piece.address, piece.size,
                            lane->stream));
    }
  }
  return TL_OK;
}

static tl_status move_contents(tl_pool *pool, const tl_backup *backup, bool waking) {
  tl_lane *lane = NULL;
  TL_TRY(tl_lanes_acquire(pool->lanes, pool->lanes->context->caps.lowest_priority, &lane));
  tl_error *error = NULL;
  const tl_status status = issue_pieces(pool, backup, lane, waking);
  if (status != TL_OK) {
    error = tl_error_capture(status);
  }
  const tl_status waited = tl_fence_wait(tl_lane_fence(lane), TL_FOREVER);
  tl_lanes_recycle(lane);
  const tl_status result = error ? tl_error_report(error) : waited;
  tl_error_release(error);
  return result;
}

// These take seconds, so the pool's lock is dropped. Allocs are refused, and trims keep away.
static void begin_copying(tl_pool *pool) {
  pool->elastic->copying = true;
  tl_mutex_unlock(&pool->lock);
}

static void end_copying(tl_pool *pool) {
  tl_mutex_lock(&pool->lock);
  pool->elastic->copying = false;
}

static tl_status save(tl_pool *pool) {
  tl_elastic *elastic = pool->elastic;
  tl_context *context = pool->lanes->context;
  tl_backup *backup = tl_calloc(1, sizeof *backup);
  if (!backup) {
    return TL_NO_HOST_MEMORY("a sleeping pool");
  }
  const uint64_t size = backup->size = elastic->pages.count * elastic->pages.page_bytes;
  begin_copying(pool);
  tl_status status = TL_CU(context, mem_host_alloc, (void **)&backup->bytes, size, 0);
  status = status == TL_OK ? move_contents(pool, backup, false) : status;
  if (status != TL_OK) {
    free_backup(context, backup);
  }
  end_copying(pool);
  if (status != TL_OK) {
    return TL_FAIL(status, "the pool '%s' cannot keep its %" PRIu64 " bytes, and stays awake: %s",
                   pool->label, size, tl_last_error());
  }
  elastic->backup = backup;
  return TL_OK;
}

// ---- Sleep and wake ----

// Leaves only used pages. Frees may come meanwhile, but while the pool is locked only a trim turns
// them into spares.
static tl_status drop_idle_pages(tl_pool *pool) {
  const tl_pages *pages = &pool->elastic->pages;
  do {
    tl_pool_await_transits(pool);
    TL_TRY(pool->backend->trim(pool, 0));
  } while ((pool->in_transit || pages->count > pages->used) &&
           tl_lanes_check_captures(pool->lanes) == TL_OK);
  TL_TRY(pages->count > pages->used ? TL_INVALID_STATE : TL_OK);
  return tl_context_check(pages->context);
}

static tl_status sleep_locked(tl_pool *pool, tl_sleep_mode mode) {
  tl_pages *pages = &pool->elastic->pages;
  refuse_allocs(pool, true);
  tl_mutex_unlock(&pool->lock);
  tl_lanes_drain(pool->lanes);
  tl_lanes_observe(pool->lanes);
  tl_mutex_lock(&pool->lock);
  tl_status status = drop_idle_pages(pool);
  uint64_t saved_at = 0;
  TL_EACH_PAGE(page, &pages->taken, TL_EVERYWHERE) {
    page->saved_at = saved_at;
    saved_at += pages->page_bytes;
  }
  status = status == TL_OK && mode == TL_SLEEP_KEEP && pages->count ? save(pool) : status;
  if (status == TL_OK) {
    tl_pages_evict(pages);
  } else {
    refuse_allocs(pool, false);
  }
  return status;
}

static tl_status put_to_sleep(tl_pool *pool, tl_sleep_mode mode) {
  if (pool->refuses_work) {
    return TL_FAIL(TL_INVALID_STATE, "the pool '%s' is already asleep", pool->label);
  }
  TL_TRY(tl_lanes_check_captures(pool->lanes));
  refuse_work(pool, true);
  await_runs(pool->pool_set);
  tl_scope scope;
  tl_status status = tl_pool_enter(pool, &scope);
  if (status == TL_OK) {
    status = sleep_locked(pool, mode);
    tl_pool_leave(pool, &scope);
  }
  if (status != TL_OK) {
    refuse_work(pool, false);
  }
  return status;
}

tl_status tl_pool_sleep(tl_pool *pool, tl_sleep_mode mode) {
  TL_REQUIRE(pool);
  TL_TRY(tl_pool_require_elastic("sleep", pool));
  TL_TRY(tl_check_unlocked("sleep"));
  if (pool == pool->pool_set->own_pool) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "sleep: the device's own pool holds the tables of recorded lists; make a pool "
                   "for what should sleep");
  }
  if (mode != TL_SLEEP_KEEP && mode != TL_SLEEP_DISCARD) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "sleep: the mode is %d, not a tl_sleep_mode", (int)mode);
  }
  pthread_mutex_lock(&pool->pool_set->sleeping);
  const tl_status status = put_to_sleep(pool, mode);
  pthread_mutex_unlock(&pool->pool_set->sleeping);
  return tl_return(status);
}

static tl_status restore(tl_pool *pool) {
  TL_TRY(drop_idle_pages(pool));
  begin_copying(pool);
  const tl_status status = move_contents(pool, pool->elastic->backup, true);
  end_copying(pool);
  if (status != TL_OK) {
    tl_pages_evict(&pool->elastic->pages);
  }
  return status;
}

static tl_status wake_locked(tl_pool *pool) {
  tl_elastic *elastic = pool->elastic;
  tl_status status = restore(pool);
  if (status == TL_OUT_OF_MEMORY && (status = tl_pool_trim_all(pool)) == TL_OK) {
    status = restore(pool);
  }
  if (status != TL_OK) {
    char holders[TL_MESSAGE_SIZE / 3] = "";
    if (status == TL_OUT_OF_MEMORY) {
      tl_pool_set_describe(pool->pool_set, holders, sizeof holders);
    }
    return TL_FAIL(status,
                   "the pool '%s' needs %" PRIu64 " bytes to wake, and stays asleep%s%s: %s",
                   pool->label, pool->slab_bytes, *holders ? "; the largest pools hold " : "",
                   holders, tl_last_error());
  }
  // Unpinning takes longer than the copy did, and stalls behind the device's work.
  if (elastic->backup) {
    elastic->backup->lanes = tl_lanes_retain(pool->lanes);
    tl_workers_post(pool->lanes->workers, TL_SERIES_STALLS, &elastic->backup->task,
                    free_backup_later);
    elastic->backup = NULL;
  }
  refuse_allocs(pool, false);
  refuse_work(pool, false);
  return TL_OK;
}

tl_status tl_pool_wake(tl_pool *pool) {
  TL_REQUIRE(pool);
  TL_TRY(tl_pool_require_elastic("wake", pool));
  TL_TRY(tl_check_unlocked("wake"));
  pthread_mutex_lock(&pool->pool_set->sleeping);
  tl_status status = TL_OK;
  tl_scope scope;
  if (pool->refuses_work && (status = tl_pool_enter(pool, &scope)) == TL_OK) {
    status = wake_locked(pool);
    tl_pool_leave(pool, &scope);
  }
  pthread_mutex_unlock(&pool->pool_set->sleeping);
  return tl_return(status);
}
