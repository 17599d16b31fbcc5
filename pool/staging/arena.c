#include "pool/staging/arena.h"

#include <jemalloc/jemalloclocal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/math.h"

// Addresses that jemalloc has been given. They have memory only while they are pinned.
typedef struct extent {
  char *memory;
  size_t size;
  bool pinned;
} extent;

struct tl_arena {
  extent_hooks_t hooks;  // First, so that a hook can find the arena.
  tl_context *context;
  unsigned index;
  uint64_t limit, extent_bytes, pinned_bytes;
  extent *extents;
  size_t count, capacity;
};

// jemalloc never gives back the addresses of a destroyed arena's records, so empty arenas are kept
// for reuse.
static tl_arena *_Atomic idle_arenas[16];

static void *map(void *address, size_t size, bool with_memory) {
  // Registering memory that has been touched is several times faster.
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0) |
                    (with_memory ? MAP_POPULATE : MAP_NORESERVE);
  void *memory =
      mmap(address, size, with_memory ? PROT_READ | PROT_WRITE : PROT_NONE, flags, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

// `memory` is from map(), and so may be NULL.
static tl_status pin(tl_context *context, void *memory, size_t size) {
  return memory ? TL_CU(context, mem_host_register, memory, size, CU_MEMHOSTREGISTER_DEVICEMAP)
                : TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for %zu pinned bytes", size);
}

tl_status tl_pin_new(tl_context *context, size_t size, void **out_memory) {
  void *memory = map(NULL, size, true);
  const tl_status status = pin(context, memory, size);
  if (status == TL_OK) {
    *out_memory = memory;
  } else if (memory) {
    munmap(memory, size);
  }
  return status;
}

void tl_pin_delete(tl_context *context, void *memory, size_t size) {
  TL_CU_UNDO(context, mem_host_unregister, memory);
  munmap(memory, size);
}

static void *alloc_extent(extent_hooks_t *hooks, void *address, size_t size, size_t alignment,
                          bool *zero, bool *commit, unsigned index) {
  (void)index;
  tl_arena *arena = (tl_arena *)hooks;
  if (address || alignment > (size_t)getpagesize() || size > arena->limit - arena->extent_bytes ||
      TL_RESERVE(arena->extents, arena->capacity, arena->count + 1) != TL_OK) {
    return NULL;
  }
  char *memory = map(NULL, size, false);
  if (memory) {
    arena->extents[arena->count++] = (extent){memory, size, false};
    arena->extent_bytes += size;
    *zero = *commit = true;
  }
  return memory;
}

// A hook returns false to agree.
static bool split_extent(extent_hooks_t *hooks, void *address, size_t size, size_t size_a,
                         size_t size_b, bool committed, unsigned index) {
  (void)hooks, (void)address, (void)size, (void)size_a, (void)size_b, (void)committed, (void)index;
  return false;
}

// The driver refuses a copy that spans two registrations, even adjacent ones.
static bool merge_extents(extent_hooks_t *hooks, void *first, size_t first_size, void *second,
                          size_t second_size, bool committed, unsigned index) {
  (void)first, (void)first_size, (void)second_size, (void)committed, (void)index;
  const tl_arena *arena = (const tl_arena *)hooks;
  for (size_t i = 0; i < arena->count; ++i) {
    if (arena->extents[i].memory == second) {
      return true;
    }
  }
  return false;
}

static int control(unsigned index, const char *name, void *value, size_t size) {
  char path[64];
  (void)snprintf(path, sizeof path, "arena.%u.%s", index, name);
  return localmallctl(path, NULL, NULL, value, size);
}

static void destroy(tl_arena *arena) {
  (void)control(arena->index, "destroy", NULL, 0);
  for (size_t i = 0; i < arena->count; ++i) {
    munmap(arena->extents[i].memory, arena->extents[i].size);
  }
  tl_free(arena->extents);
  tl_free(arena);
}

static tl_arena *take_idle(uint64_t limit) {
  for (size_t i = 0; i < TL_COUNT_OF(idle_arenas); ++i) {
    tl_arena *arena = atomic_exchange(&idle_arenas[i], NULL);
    if (arena && arena->limit == limit) {
      return arena;
    }
    if (arena && !atomic_compare_exchange_strong(&idle_arenas[i], &(tl_arena *){NULL}, arena)) {
      destroy(arena);
    }
  }
  return NULL;
}

tl_status tl_arena_create(tl_context *context, uint64_t limit, tl_arena **out_arena) {
  if ((*out_arena = take_idle(limit))) {
    (*out_arena)->context = context;
    return TL_OK;
  }
  tl_arena *arena = tl_calloc(1, sizeof *arena);
  if (!arena) {
    return TL_NO_HOST_MEMORY("the staging arena");
  }
  // With no hooks to free, purge or decommit, jemalloc keeps every extent as it is.
  arena->hooks =
      (extent_hooks_t){.alloc = alloc_extent, .split = split_extent, .merge = merge_extents};
  arena->context = context;
  arena->limit = limit;
  // jemalloc's arena_config_t. Its own records need not be pinned.
  struct {
    extent_hooks_t *hooks;
    bool metadata_uses_hooks;
  } config = {&arena->hooks, false};
  size_t size = sizeof arena->index;
  const int error =
      localmallctl("experimental.arenas_create_ext", &arena->index, &size, &config, sizeof config);
  if (error) {
    tl_free(arena);
    return TL_FAIL(TL_OUT_OF_MEMORY, "jemalloc could not create an arena (error %d)", error);
  }
  ssize_t never = -1;
  (void)control(arena->index, "dirty_decay_ms", &never, sizeof never);
  *out_arena = arena;
  return TL_OK;
}

void tl_arena_destroy(tl_arena *arena) {
  if (!arena) {
    return;
  }
  (void)control(arena->index, "reset", NULL, 0);
  for (extent *each = arena->extents; each < arena->extents + arena->count; ++each) {
    if (each->pinned) {
      TL_CU_UNDO(arena->context, mem_host_unregister, each->memory);
      (void)map(each->memory, each->size, false);
    }
    each->pinned = false;
  }
  arena->pinned_bytes = 0;
  for (size_t i = 0; i < TL_COUNT_OF(idle_arenas) && arena; ++i) {
    arena = atomic_exchange(&idle_arenas[i], arena);
  }
  if (arena) {
    destroy(arena);
  }
}

// A thread cache would hand out memory from other arenas.
static int flags(const tl_arena *arena) {
  return MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE;
}

void *tl_arena_alloc(tl_arena *arena, size_t size) {
  char *block = localmallocx(size, flags(arena) | MALLOCX_ALIGN(64));
  extent *home = arena->extents;
  while (block && (uintptr_t)block - (uintptr_t)home->memory >= home->size) {
    ++home;
  }
  if (!block || home->pinned) {
    return block;
  }
  if (pin(arena->context, map(home->memory, home->size, true), home->size) != TL_OK) {
    (void)map(home->memory, home->size, false);
    tl_arena_free(arena, block);
    return NULL;
  }
  home->pinned = true;
  arena->pinned_bytes += home->size;
  return block;
}

void tl_arena_free(tl_arena *arena, void *block) { localdallocx(block, flags(arena)); }

uint64_t tl_arena_pinned_bytes(const tl_arena *arena) { return arena ? arena->pinned_bytes : 0; }
