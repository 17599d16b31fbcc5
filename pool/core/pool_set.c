#include "pool/core/pool_set.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "pool/core/pool.h"

enum { MOST_ENDING = 32, THROTTLE_NS = 50000000 };

tl_status tl_pool_set_create(tl_lanes *lanes, bool use_driver_pools, tl_pool_set **out_pool_set) {
  tl_pool_set *pool_set = tl_calloc(1, sizeof *pool_set);
  if (!pool_set) {
    return TL_NO_HOST_MEMORY("a device");
  }
  atomic_init(&pool_set->refs, 1);
  pool_set->lanes = tl_lanes_retain(lanes);
  pool_set->use_driver_pools = use_driver_pools;
  pthread_mutex_init(&pool_set->sleeping, NULL);
  pthread_cond_init(&pool_set->visited, NULL);
  pthread_mutex_init(&pool_set->lock, NULL);
  tl_dlist_init(&pool_set->pools);
  *out_pool_set = pool_set;
  return TL_OK;
}

void tl_pool_set_release(tl_pool_set *pool_set) {
  if (pool_set && tl_unref(&pool_set->refs)) {
    tl_lanes_release(pool_set->lanes);
    pthread_mutex_destroy(&pool_set->sleeping);
    pthread_cond_destroy(&pool_set->visited);
    pthread_mutex_destroy(&pool_set->lock);
    tl_free(pool_set);
  }
}

void tl_pool_set_add(tl_pool *pool) {
  tl_pool_set *pool_set = pool->pool_set;
  tl_ref(&pool_set->refs);
  pthread_mutex_lock(&pool_set->lock);
  tl_dlist_append(&pool_set->pools, &pool->link);
  pthread_mutex_unlock(&pool_set->lock);
}

static void lock_without_visitors(tl_pool *pool) {
  pthread_mutex_lock(&pool->pool_set->lock);
  while (pool->visitors) {
    pthread_cond_wait(&pool->pool_set->visited, &pool->pool_set->lock);
  }
}

void tl_pool_set_move_heaps(tl_pool *pool, tl_lane *lane) {
  lock_without_visitors(pool);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    heap->lane = lane;
  }
  pthread_mutex_unlock(&pool->pool_set->lock);
}

void tl_pool_set_remove(tl_pool *pool) {
  lock_without_visitors(pool);
  tl_dlist_remove(&pool->link);
  pthread_mutex_unlock(&pool->pool_set->lock);
}

void tl_pool_set_throttle(tl_pool_set *pool_set) {
  const size_t stuck = tl_min(pool_set->stuck, pool_set->ending);
  pool_set->stuck = stuck;
  for (uint64_t start = 0; pool_set->ending > stuck + MOST_ENDING && !tl_is_worker();) {
    start = start ? start : tl_now_ns();
    if (!tl_nap(start, start + THROTTLE_NS)) {
      pool_set->stuck = pool_set->ending;
      return;
    }
  }
}

tl_pool *tl_pool_set_next(tl_pool_set *pool_set, tl_pool *previous) {
  tl_pool *found = NULL;
  pthread_mutex_lock(&pool_set->lock);
  for (tl_dlist *link = previous ? previous->link.next : pool_set->pools.next;
       !found && link != &pool_set->pools; link = link->next) {
    tl_pool *pool = TL_CONTAINER(link, tl_pool, link);
    found = tl_try_ref(&pool->refs) ? pool : NULL;
  }
  pthread_mutex_unlock(&pool_set->lock);
  tl_pool_release_deferred(previous);
  return found;
}

void tl_pool_set_trim(tl_pool_set *pool_set) {
  pthread_mutex_lock(&pool_set->lock);
  for (tl_dlist *link = pool_set->pools.next; link != &pool_set->pools; link = link->next) {
    tl_pool *pool = TL_CONTAINER(link, tl_pool, link);
    ++pool->visitors;
    pthread_mutex_unlock(&pool_set->lock);
    tl_mutex_lock(&pool->lock);
    (void)pool->backend->trim(pool, 0);
    tl_mutex_unlock(&pool->lock);
    pthread_mutex_lock(&pool_set->lock);
    --pool->visitors;
    pthread_cond_broadcast(&pool_set->visited);
  }
  pthread_mutex_unlock(&pool_set->lock);
}

void tl_pool_set_describe(tl_pool_set *pool_set, char *text, size_t capacity) {
  enum { LISTED = 4 };
  struct {
    const tl_pool *pool;
    uint64_t bytes;
  } largest[LISTED + 1] = {{0}};
  pthread_mutex_lock(&pool_set->lock);
  TL_DLIST_EACH(link, &pool_set->pools) {
    const tl_pool *pool = TL_CONTAINER(link, tl_pool, link);
    const uint64_t bytes =
        pool->traits & TL_TRAIT_HOST_RESIDENT || pool->refuses_work ? 0 : pool->slab_bytes;
    size_t at = LISTED;
    for (; at > 0 && largest[at - 1].bytes < bytes; --at) {
      largest[at] = largest[at - 1];
    }
    largest[at].pool = pool;
    largest[at].bytes = bytes;
  }
  size_t length = 0;
  *text = '\0';
  for (size_t i = 0; i < LISTED && largest[i].bytes && length < capacity; ++i) {
    length += snprintf(text + length, capacity - length, "%s'%s' %" PRIu64, i ? ", " : "",
                       largest[i].pool->label, largest[i].bytes);
  }
  pthread_mutex_unlock(&pool_set->lock);
}
