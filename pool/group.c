#include "pool/group.h"

#include "base/alloc.h"
#include "base/arguments.h"
#include "pool/growable.h"
#include "pool/import.h"
#include "pool/slabs.h"

tl_status tl_group_create(tl_lanes *lanes, bool use_driver_pools, tl_group **out_group) {
  tl_group *group = tl_calloc(1, sizeof *group);
  if (!group) {
    return TL_NO_HOST_MEMORY("a device");
  }
  atomic_init(&group->refs, 1);
  group->lanes = tl_lanes_retain(lanes);
  group->use_driver_pools = use_driver_pools;
  pthread_mutex_init(&group->sleeping, NULL);
  pthread_mutex_init(&group->reaping, NULL);
  pthread_mutex_init(&group->lock, NULL);
  tl_chain_init(&group->pools);
  *out_group = group;
  return TL_OK;
}

void tl_group_drop(tl_group *group) {
  if (group && tl_unref(&group->refs)) {
    tl_lanes_drop(group->lanes);
    pthread_mutex_destroy(&group->sleeping);
    pthread_mutex_destroy(&group->reaping);
    pthread_mutex_destroy(&group->lock);
    tl_free(group);
  }
}

void tl_group_add(tl_group *group, tl_pool *pool) {
  tl_ref(&group->refs);
  pool->group = group;
  pthread_mutex_lock(&group->lock);
  tl_chain_append(&group->pools, &pool->link);
  pthread_mutex_unlock(&group->lock);
}

void tl_group_remove(tl_pool *pool) {
  pthread_mutex_lock(&pool->group->lock);
  tl_chain_remove(&pool->link);
  pthread_mutex_unlock(&pool->group->lock);
}

tl_pool *tl_group_next(tl_group *group, tl_pool *previous) {
  tl_pool *found = NULL;
  pthread_mutex_lock(&group->lock);
  for (tl_chain *link = previous ? previous->link.next : group->pools.next;
       !found && link != &group->pools; link = link->next) {
    tl_pool *pool = TL_CONTAINER(link, tl_pool, link);
    found = tl_try_ref(&pool->refs) ? pool : NULL;
  }
  pthread_mutex_unlock(&group->lock);
  tl_pool_drop(previous);
  return found;
}

void tl_group_trim(tl_group *group) {
  pthread_mutex_lock(&group->reaping);
  for (tl_chain *link = &group->pools;;) {
    pthread_mutex_lock(&group->lock);
    link = link->next;
    pthread_mutex_unlock(&group->lock);
    if (link == &group->pools) {
      break;
    }
    tl_pool *pool = TL_CONTAINER(link, tl_pool, link);
    pthread_mutex_lock(&pool->lock);
    (void)tl_slabs_trim(pool, 0);
    pthread_mutex_unlock(&pool->lock);
  }
  pthread_mutex_unlock(&group->reaping);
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

void tl_group_report_leaks(tl_group *group, tl_leak_callback callback, void *user_data) {
  leaks found = {0};
  for (tl_pool *pool = NULL; (pool = tl_group_next(group, pool));) {
    pthread_mutex_lock(&pool->lock);
    for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
      tl_spin_lock(&heap->lock);
      tl_heap_clear_shelves(heap);
      for (int size_class = 0; size_class < TL_SIZE_CLASSES; ++size_class) {
        tl_fit_visit(&heap->fits[size_class].fit, note_leak, &found);
      }
      tl_growables_visit(heap, note_growable, &found);
      tl_spin_unlock(&heap->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    report(&found, pool->label, callback, user_data);
  }
  tl_imports_visit(group, note_leak, &found);
  report(&found, "imported", callback, user_data);
  tl_free(found.items);
}
