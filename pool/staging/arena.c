#include "pool/staging/arena.h"

#include <jemalloc/jemalloclocal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"

typedef struct extent {
  char *memory;
  size_t size;
} extent;

struct tl_arena {
  extent_hooks_t hooks;  // First, so that a hook can find the arena.
  tl_context *context;
  unsigned index;
  uint64_t limit, pinned_bytes;
  extent *registrations;
  size_t count, capacity;
};

tl_status tl_pin_new(tl_context *context, size_t size, void **out_memory) {
  // Registering memory that has been touched is several times faster.
  void *memory =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for %zu pinned bytes", size);
  }
  const tl_status status =
      TL_CU(context, mem_host_register, memory, size, CU_MEMHOSTREGISTER_DEVICEMAP);
  if (status != TL_OK) {
    munmap(memory, size);
    return status;
  }
  *out_memory = memory;
  return TL_OK;
}

void tl_pin_delete(tl_context *context, void *memory, size_t size) {
  TL_CU_UNDO(context, mem_host_unregister, memory);
  munmap(memory, size);
}

static void *alloc_extent(extent_hooks_t *hooks, void *address, size_t size, size_t alignment,
                          bool *zero, bool *commit, unsigned index) {
  (void)index;
  tl_arena *arena = (tl_arena *)hooks;
  void *memory = NULL;
  if (address || alignment > (size_t)getpagesize() || size > arena->limit - arena->pinned_bytes ||
      TL_RESERVE(arena->registrations, arena->capacity, arena->count + 1) != TL_OK ||
      tl_pin_new(arena->context, size, &memory) != TL_OK) {
    return NULL;
  }
  arena->registrations[arena->count++] = (extent){memory, size};
  arena->pinned_bytes += size;
  *zero = *commit = true;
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
    if (arena->registrations[i].memory == second) {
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

tl_status tl_arena_create(tl_context *context, uint64_t limit, tl_arena **out_arena) {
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
  (void)control(arena->index, "destroy", NULL, 0);
  for (size_t i = 0; i < arena->count; ++i) {
    tl_pin_delete(arena->context, arena->registrations[i].memory, arena->registrations[i].size);
  }
  tl_free(arena->registrations);
  tl_free(arena);
}

// A thread cache would hand out memory from other arenas.
static int flags(const tl_arena *arena) {
  return MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE;
}

void *tl_arena_alloc(tl_arena *arena, size_t size) {
  return localmallocx(size, flags(arena) | MALLOCX_ALIGN(64));
}

void tl_arena_free(tl_arena *arena, void *block) { localdallocx(block, flags(arena)); }

uint64_t tl_arena_pinned_bytes(const tl_arena *arena) { return arena ? arena->pinned_bytes : 0; }
