#include "pool/staging/staging.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "pool/staging/arena.h"

#define LARGEST_CHUNK (2 * TL_MIB)

// Small pending pieces are polled on every this many allocs, or less often if there are many.
enum { SWEEP_INTERVAL = 32, LEAST_CHUNKS = 16 };

// A transfer that has waited this long for a chunk takes pageable memory instead.
enum { CHUNK_PATIENCE_NS = 100000000, CHUNK_LOOK_NS = 1000000 };

// Given back, with uses that may not have completed. Oldest first.
typedef struct pending_pieces {
  tl_piece *first, **end;
} pending_pieces;

struct tl_staging {
  tl_lanes *lanes;
  size_t chunk_size, chunk_limit;
  uint64_t limit, arena_limit;

  pthread_mutex_t lock;  // Guards the rest, and the arena.
  pthread_cond_t given;
  tl_arena *arena;
  size_t small_bytes;            // Of the pieces that have a block of the arena.
  uint64_t closing_arena_bytes;  // While a trim unpins them there is no new arena, for the cap.
  uint64_t peak_pinned_bytes;
  size_t chunks, held_chunks;
  tl_piece *free_chunks;
  tl_piece *spare;  // Records with no memory.
  pending_pieces pending_small, pending_chunks;
  bool starved;        // A transfer has lost patience, and no chunk has come back since.
  size_t until_sweep;  // In allocs.
};

tl_status tl_staging_create(tl_lanes *lanes, uint64_t limit, tl_staging **out_staging) {
  if (limit < TL_LEAST_PINNED_LIMIT) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "pinned_limit is %" PRIu64 ", and must be at least %" PRIu64, limit,
                   TL_LEAST_PINNED_LIMIT);
  }
  tl_staging *staging = tl_calloc(1, sizeof *staging);
  if (!staging) {
    return TL_NO_HOST_MEMORY("staging");
  }
  staging->lanes = lanes;
  staging->chunk_size = LARGEST_CHUNK;
  while (staging->chunk_size * LEAST_CHUNKS > limit) {
    staging->chunk_size /= 2;
  }
  staging->limit = limit;
  staging->arena_limit = limit / 4;
  staging->chunk_limit = (limit - staging->arena_limit) / staging->chunk_size;
  staging->pending_small.end = &staging->pending_small.first;
  staging->pending_chunks.end = &staging->pending_chunks.first;
  pthread_mutex_init(&staging->lock, NULL);
  tl_cond_init(&staging->given);
  *out_staging = staging;
  return TL_OK;
}

size_t tl_staging_chunk_size(const tl_staging *staging) { return staging->chunk_size; }

static uint64_t pinned_bytes(const tl_staging *staging) {
  return staging->chunks * staging->chunk_size + tl_arena_pinned_bytes(staging->arena) +
         staging->closing_arena_bytes;
}

static void note_peak(tl_staging *staging) {
  staging->peak_pinned_bytes = tl_max(staging->peak_pinned_bytes, pinned_bytes(staging));
}

static void push(tl_piece **stack, tl_piece *piece) {
  piece->next = *stack;
  *stack = piece;
}

static tl_piece *pop(tl_piece **stack) {
  tl_piece *piece = *stack;
  if (piece) {
    *stack = piece->next;
    piece->next = NULL;
  }
  return piece;
}

static void recycle(tl_staging *staging, tl_piece *piece) {
  tl_fences_clear(&piece->uses);
  staging->held_chunks -= piece->held;
  piece->held = false;
  staging->starved &= !piece->is_chunk;
  if (!piece->is_chunk) {
    tl_arena_free(staging->arena, piece->memory);
    staging->small_bytes -= piece->size;
  }
  push(piece->is_chunk ? &staging->free_chunks : &staging->spare, piece);
}

// Gives how many are left.
static size_t sweep(tl_staging *staging, pending_pieces *pending) {
  tl_fence busy = {0};
  tl_piece **link = &pending->first;
  size_t left = 0;
  while (*link) {
    if (tl_fences_poll(&(*link)->uses, &busy)) {
      recycle(staging, pop(link));
    } else {
      ++left;
      link = &(*link)->next;
    }
  }
  pending->end = link;
  return left;
}

static void sweep_small(tl_staging *staging) {
  const size_t left = sweep(staging, &staging->pending_small);
  staging->until_sweep = tl_max(SWEEP_INTERVAL, left / 4);
}

static void add_pending(tl_staging *staging, tl_piece *piece) {
  pending_pieces *pending = piece->is_chunk ? &staging->pending_chunks : &staging->pending_small;
  piece->next = NULL;
  *pending->end = piece;
  pending->end = &piece->next;
}

static tl_piece *new_record(tl_staging *staging, bool is_chunk) {
  tl_piece *piece = staging->spare ? pop(&staging->spare) : tl_malloc(sizeof *piece);
  if (piece) {
    *piece = (tl_piece){.is_chunk = is_chunk};
  }
  return piece;
}

// NULL on any failure: the caller has other places to look. Only a download that holds nothing back
// may have the arena's last quarter, since nothing else lacks a way to do without.
static tl_piece *alloc_small(tl_staging *staging, size_t size, bool for_download) {
  if ((!for_download && size > staging->chunk_size / 8) || staging->closing_arena_bytes ||
      (!staging->arena &&
       tl_arena_create(staging->lanes->context, staging->arena_limit, &staging->arena) != TL_OK)) {
    return NULL;
  }
  if (staging->until_sweep-- == 0) {
    sweep_small(staging);
  }
  // At most, jemalloc adds a quarter for its size class, and a page to a large block.
  const size_t taken = size + size / 4 + (size > 8 * TL_KIB ? 4 * TL_KIB : 0);
  if (!for_download && staging->small_bytes + taken > staging->arena_limit / 4 * 3) {
    return NULL;
  }
  tl_piece *piece = new_record(staging, false);
  if (piece && !(piece->memory = tl_arena_alloc(staging->arena, size))) {
    push(&staging->spare, piece);
    piece = NULL;
  } else if (piece) {
    staging->small_bytes += piece->size = taken;
  }
  note_peak(staging);
  return piece;
}

// Gives NULL at the cap.
static tl_status alloc_chunk(tl_staging *staging, tl_piece **out_piece) {
  if (!staging->free_chunks) {
    (void)sweep(staging, &staging->pending_chunks);
  }
  *out_piece = pop(&staging->free_chunks);
  if (*out_piece || staging->chunks == staging->chunk_limit) {
    return TL_OK;
  }
  tl_piece *piece = new_record(staging, true);
  if (!piece) {
    return TL_NO_HOST_MEMORY("staging");
  }
  const tl_status status = tl_pin_new(staging->lanes->context, staging->chunk_size, &piece->memory);
  if (status != TL_OK) {
    push(&staging->spare, piece);
    return status;
  }
  ++staging->chunks;
  note_peak(staging);
  *out_piece = piece;
  return TL_OK;
}

// Blocks, with the lock dropped, until some chunk may have become free. It watches only one, so it
// returns soon in any case.
static tl_status await_chunk(tl_staging *staging) {
  const uint64_t deadline = tl_deadline(CHUNK_LOOK_NS);
  tl_piece **link = &staging->pending_chunks.first;
  // A list's chunk may be behind any amount of work, and a transfer's mostly behind its own copy.
  while (*link && (*link)->held) {
    link = &(*link)->next;
  }
  if (!*link) {
    (void)tl_cond_wait_until(&staging->given, &staging->lock, deadline);
    return TL_OK;
  }
  const tl_fences *uses = &(*link)->uses;
  tl_fence unseen = {0};
  for (uint32_t i = 0; i < uses->count; ++i) {
    unseen = tl_fence_seen(tl_fences_items(uses)[i]) ? unseen : tl_fences_items(uses)[i];
  }
  tl_mutex_unlock(&staging->lock);
  const tl_status status = tl_fence_wait(unseen, deadline);
  tl_mutex_lock(&staging->lock);
  return status == TL_TIMEOUT ? TL_OK : status;
}

static tl_status alloc_pageable(size_t size, tl_piece **out_piece) {
  *out_piece = tl_malloc(sizeof **out_piece + size);
  if (!*out_piece) {
    return TL_NO_HOST_MEMORY("staging");
  }
  **out_piece = (tl_piece){.memory = *out_piece + 1, .pageable = true};
  return TL_OK;
}

tl_status tl_staging_alloc(tl_staging *staging, size_t size, tl_piece **out_piece) {
  tl_scope scope;
  TL_TRY(tl_context_enter(staging->lanes->context, &scope));
  tl_status status = TL_OK;
  tl_mutex_lock(&staging->lock);
  *out_piece = alloc_small(staging, size, false);
  for (uint64_t deadline = 0; !*out_piece && status == TL_OK;) {
    status = alloc_chunk(staging, out_piece);
    if (!*out_piece && status == TL_OK) {
      deadline = deadline ? deadline : tl_deadline(CHUNK_PATIENCE_NS);
      staging->starved |= tl_now_ns() >= deadline;
      status = staging->starved ? TL_TIMEOUT : await_chunk(staging);
    }
  }
  tl_mutex_unlock(&staging->lock);
  tl_context_leave(&scope);
  return status == TL_OK || staging->lanes->context->lost ? status
                                                          : alloc_pageable(size, out_piece);
}

tl_piece *tl_staging_alloc_for_list(tl_staging *staging, size_t size, bool for_download) {
  tl_scope scope;
  if (tl_context_enter(staging->lanes->context, &scope) != TL_OK) {
    return NULL;
  }
  tl_mutex_lock(&staging->lock);
  tl_piece *piece = alloc_small(staging, size, for_download);
  if (!piece && staging->held_chunks >= staging->chunk_limit / 2) {
    (void)sweep(staging, &staging->pending_chunks);
  }
  if (!piece && staging->held_chunks < staging->chunk_limit / 2 &&
      alloc_chunk(staging, &piece) == TL_OK && piece) {
    piece->held = true;
    ++staging->held_chunks;
  }
  tl_mutex_unlock(&staging->lock);
  tl_context_leave(&scope);
  return piece;
}

void tl_staging_free(tl_staging *staging, tl_piece *piece, const tl_fences *uses) {
  if (piece->pageable) {
    tl_free(piece);
    return;
  }
  if (uses) {
    tl_fences_merge(&piece->uses, uses);
  }
  tl_mutex_lock(&staging->lock);
  if (piece->uses.count) {
    add_pending(staging, piece);
  } else {
    recycle(staging, piece);
  }
  pthread_cond_broadcast(&staging->given);
  tl_mutex_unlock(&staging->lock);
}

tl_staging_stats tl_staging_read_stats(tl_staging *staging) {
  tl_mutex_lock(&staging->lock);
  const tl_staging_stats stats = {sizeof stats, pinned_bytes(staging), staging->peak_pinned_bytes,
                                  staging->limit};
  tl_mutex_unlock(&staging->lock);
  return stats;
}

void tl_staging_reset_peak(tl_staging *staging) {
  tl_mutex_lock(&staging->lock);
  staging->peak_pinned_bytes = pinned_bytes(staging);
  tl_mutex_unlock(&staging->lock);
}

// Unpinning stalls, so these two drop the lock for it. Memory counts against the cap until it is
// gone, and chunks leave one at a time, so that transfers can use the others meanwhile.
static uint64_t trim_chunks(tl_staging *staging) {
  uint64_t released = 0;
  for (size_t left = staging->chunks; left > 0 && staging->free_chunks; --left) {
    tl_piece *piece = pop(&staging->free_chunks);
    tl_mutex_unlock(&staging->lock);
    tl_pin_delete(staging->lanes->context, piece->memory, staging->chunk_size);
    tl_free(piece);
    tl_mutex_lock(&staging->lock);
    --staging->chunks;
    released += staging->chunk_size;
    pthread_cond_broadcast(&staging->given);
  }
  return released;
}

static uint64_t trim_arena(tl_staging *staging) {
  tl_arena *arena = staging->arena;
  const uint64_t released = tl_arena_pinned_bytes(arena);
  if (released == 0 || staging->small_bytes) {
    return 0;
  }
  staging->arena = NULL;
  staging->closing_arena_bytes = released;
  tl_mutex_unlock(&staging->lock);
  tl_arena_destroy(arena);
  tl_mutex_lock(&staging->lock);
  staging->closing_arena_bytes = 0;
  return released;
}

tl_status tl_staging_trim(tl_staging *staging, uint64_t *out_released) {
  tl_context *context = staging->lanes->context;
  tl_scope scope;
  TL_TRY(tl_context_enter(context, &scope));
  tl_mutex_lock(&staging->lock);
  sweep_small(staging);
  (void)sweep(staging, &staging->pending_chunks);
  *out_released = trim_chunks(staging);
  *out_released += trim_arena(staging);
  tl_mutex_unlock(&staging->lock);
  tl_context_leave(&scope);
  return tl_context_check(context);
}

void tl_staging_note_access(const tl_staging *staging, const tl_piece *piece, size_t size,
                            bool write) {
  const tl_driver *driver = staging->lanes->context->driver;
  if (driver->note_host_access) {
    driver->note_host_access(piece->memory, size, write);
  }
}

void tl_staging_destroy(tl_staging *staging) {
  if (!staging) {
    return;
  }
  tl_context *context = staging->lanes->context;
  tl_scope scope;
  tl_context_enter_to_clean_up(context, &scope);
  for (tl_piece *piece = NULL; (piece = pop(&staging->pending_small.first)) ||
                               (piece = pop(&staging->pending_chunks.first));) {
    (void)tl_fences_wait(&piece->uses);
    recycle(staging, piece);
  }
  for (tl_piece *piece = NULL; (piece = pop(&staging->free_chunks));) {
    tl_pin_delete(context, piece->memory, staging->chunk_size);
    tl_free(piece);
  }
  while (staging->spare) {
    tl_free(pop(&staging->spare));
  }
  tl_arena_destroy(staging->arena);
  tl_context_leave(&scope);
  pthread_cond_destroy(&staging->given);
  pthread_mutex_destroy(&staging->lock);
  tl_free(staging);
}
