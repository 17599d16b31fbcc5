#include "pool/buffer/leaks.h"

#include "base/alloc.h"
#include "base/arguments.h"
#include "pool/buffer/import.h"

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

static void note_growable(const tl_block *block, uint64_t size, uint64_t backed, void *context) {
  (void)backed;
  leaks *found = context;
  const size_t before = found->count;
  if (!block->free) {
    note_leak(block, found);
  }
  if (found->count > before) {
    found->items[before].size = size;
  }
}

static void report(leaks *found, const char *pool, tl_leak_callback callback, void *user_data) {
  for (size_t i = 0; i < found->count; ++i) {
    callback(user_data,
             &(tl_leak){sizeof(tl_leak), found->items[i].label, pool, found->items[i].size});
  }
  found->count = 0;
}

void tl_report_leaks(tl_pool_set *pool_set, tl_leak_callback callback, void *user_data) {
  leaks found = {0};
  for (tl_pool *pool = NULL; (pool = tl_pool_set_next(pool_set, pool));) {
    tl_mutex_lock(&pool->lock);
    for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
      tl_heap_lock(heap);
      tl_heap_flush_size_cache(heap);
      for (int size_class = 0; size_class < TL_SIZE_CLASSES; ++size_class) {
        tl_tlsf_visit(&heap->tlsfs[size_class].tlsf, note_leak, &found);
      }
      if (pool->backend->visit_growables) {
        pool->backend->visit_growables(heap, note_growable, &found);
      }
      tl_heap_unlock(heap);
    }
    tl_mutex_unlock(&pool->lock);
    report(&found, pool->label, callback, user_data);
  }
  tl_imports_visit(pool_set, note_leak, &found);
  report(&found, "imported", callback, user_data);
  tl_free(found.items);
}
