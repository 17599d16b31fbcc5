// Small blocks of pinned host memory, from a private jemalloc arena. Its owner serialises the
// calls, and makes them inside a scope of the context.
#ifndef POOL_STAGING_ARENA_H_
#define POOL_STAGING_ARENA_H_

#include "driver/context.h"

// Maps and registers fresh host memory, and the reverse, which stalls behind the whole device.
tl_status tl_pin_new(tl_context *context, size_t size, void **out_memory);
void tl_pin_delete(tl_context *context, void *memory, size_t size);

typedef struct tl_arena tl_arena;

// It pins at most `limit` bytes. `context` must outlive it.
tl_status tl_arena_create(tl_context *context, uint64_t limit, tl_arena **out_arena);

// Unpins everything. No block is in use.
void tl_arena_destroy(tl_arena *arena);

// A block that lies within one registration, or NULL at the limit or on any failure.
void *tl_arena_alloc(tl_arena *arena, size_t size);
void tl_arena_free(tl_arena *arena, void *block);

uint64_t tl_arena_pinned_bytes(const tl_arena *arena);

#endif  // POOL_STAGING_ARENA_H_
