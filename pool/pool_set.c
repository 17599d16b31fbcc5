#include "pool/pool_set.h"

#include "base/alloc.h"
#include "base/arguments.h"
#include "pool/backend/slabs.h"
#include "pool/buffer/growable.h"
#include "pool/buffer/import.h"

tl_status tl_pool_set_create(tl_lanes *lanes, bool use_driver_pools, tl_pool_set **out_pool_set) {
  tl_pool_set *pool_set = tl_calloc(1, sizeof *pool_set);
  if (!pool_set) {
    return TL_NO_HOST_MEMORY("a device");
  }
  atomic_init(&pool_set->refs, 1);
  pool_set->lanes = tl_lanes_retain(lanes);
  pool_set->use_driver_pools = use_driver_pools;
  pthread_mutex_init(&pool_set->sleeping, NULL);
  pthread_mutex_init(&pool_set->reaping, NULL);
  pthread_mutex_init(&pool_set->lock, NULL);
  tl_dlist_init(&pool_set->pools);
  *out_pool_set = pool_set;
  return TL_OK;
}

void tl_pool_set_release(tl_pool_set *pool_set) {
  if (pool_set && tl_unref(&pool_set->refs)) {
    tl_lanes_release(pool_set->lanes);
    pthread_mutex_destroy(&pool_set->sleeping);
    pthread_mutex_destroy(&pool_set->reaping);
    pthread_mutex_destroy(&pool_set->lock);
    tl_free(pool_set);
  }
}

void tl_pool_set_add(tl_pool_set *pool_set, tl_pool *pool) {
  tl_ref(&pool_set->refs);
  pool->pool_set = pool_set;
  pthread_mutex_lock(&pool_set->lock);
  tl_dlist_append(&pool_set->pools, &pool->link);
  pthread_mutex_unlock(&pool_set->lock);
}

void tl_pool_set_remove(tl_pool *pool) {
  pthread_mutex_lock(&pool->pool_set->lock);
  tl_dlist_remove(&pool->link);
  pthread_mutex_unlock(&pool->pool_set->lock);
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
  pthread_mutex_lock(&pool_set->reaping);
  for (tl_dlist *link = &pool_set->pools;;) {
    pthread_mutex_lock(&pool_set->lock);
    link = link->next;
    pthread_mutex_unlock(&pool_set->lock);
    if (link == &pool_set->pools) {
      break;
    }
    tl_pool *pool = TL_CONTAINER(link, tl_pool, link);
    pthread_mutex_lock(&pool->lock);
    (void)tl_slabs_trim(pool, 0);
    pthread_mutex_unlock(&pool->lock);
  }
  pthread_mutex_unlock(&pool_set->reaping);
}

typedef struct leak {
  char label[TL_LABEL_SIZE];
  uint64_t size;
} leak;

typedef struct leaks {
  leak *items;
  size_t count, capacity;
} leaks;

// A buffer gives its block back, under the lock of its heap or of the imports, before it goes.
static void note_leak(const tl_block *block, void *context) {
  leaks *found = context;
  const tl_buffer *buffer = atomic_load_explicit(&block->buffer, memory_order_acquire);
  if (buffer && TL_RESERVE(found->items, found->capacity, found->count + 1) == TL_OK) {
    tl_copy_label(found->items[found->count].label, buffer->label);
    found->items[found->count++].size = buffer->size;
  }
}

static void note_growable(const tl_growable *growable, void *context) {
  leaks *found = context;
  const size_t before = found->count;
  if (!growable->block.free) {
    note_leak(&growable->block, found);
  }
  if (found->count > before) {
    found->items[before].size = growable->size;
  }
}

static void report(leaks *found, const char *pool, tl_leak_callback callback, void *user_data) {
  for (size_t i = 0; i < found->count; ++i) {
    callback(user_data,
             &(tl_leak){sizeof(tl_leak), found->items[i].label, pool, found->items[i].size});
  }
  found->count = 0;
}

void tl_pool_set_report_leaks(tl_pool_set *pool_set, tl_leak_callback callback, void *user_data) {
  leaks found = {0};
  for (tl_pool *pool = NULL; (pool = tl_pool_set_next(pool_set, pool));) {
    pthread_mutex_lock(&pool->lock);
    for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
      tl_spin_lock(&heap->lock);
      tl_heap_flush_size_cache(heap);
      for (int size_class = 0; size_class < TL_SIZE_CLASSES; ++size_class) {
        tl_tlsf_visit(&heap->tlsfs[size_class].tlsf, note_leak, &found);
      }
      tl_growables_visit(heap, note_growable, &found);
      tl_spin_unlock(&heap->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    report(&found, pool->label, callback, user_data);
  }
  tl_imports_visit(pool_set, note_leak, &found);
  report(&found, "imported", callback, user_data);
  tl_free(found.items);
}
