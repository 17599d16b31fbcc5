#include "integrations/pytorch/graph_pools.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "integrations/pytorch/errors.h"

// A segment is a multiple of the first. One for more than half of that has room for neighbours.
enum { SEGMENT_UNIT = 2 << 20, SHARED_SEGMENT = 16 << 20 };

typedef enum piece_state { FREE, LIVE, WAITING } piece_state;

struct torch_piece {
  torch_piece *next;  // The pieces of a segment follow each other, in order of address.
  struct graph_pool *pool;
  tl_buffer *segment;
  void *stream;
  uint64_t address, size;
  piece_state state;
};

typedef struct graph_pool {
  struct graph_pool *next;
  int device;
  tl_torch_graph_pool id;
  size_t users;  // Begins that have had no release. At 0 it lasts only for its live pieces.
  torch_piece *pieces;
} graph_pool;

typedef struct capture {
  struct capture *next;
  graph_pool *pool;
  tl_torch_filter filter;
} capture;

// Guards all of these. It is taken before the allocator's own lock.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static graph_pool *pools;
static capture *_Atomic captures;  // The newest first. Allocs look at it without the lock.

static bool is_named(const graph_pool *pool, int device, tl_torch_graph_pool id) {
  return pool->device == device && pool->id.first == id.first && pool->id.second == id.second;
}

static graph_pool *find_pool(int device, tl_torch_graph_pool id) {
  graph_pool *pool = pools;
  while (pool && !is_named(pool, device, id)) {
    pool = pool->next;
  }
  return pool;
}

// Joins free neighbours. `ends_waits` frees the waiting pieces first.
static void coalesce(graph_pool *pool, bool ends_waits) {
  torch_piece *previous = NULL;
  for (torch_piece *piece = pool->pieces, *next; piece; piece = next) {
    next = piece->next;
    piece->state = ends_waits && piece->state == WAITING ? FREE : piece->state;
    if (previous && previous->segment == piece->segment && previous->state == FREE &&
        piece->state == FREE) {
      previous->size += piece->size;
      previous->next = next;
      free(piece);
    } else {
      previous = piece;
    }
  }
}

// A pool with no users gives up its idle segments, and goes with the last.
static void tidy(graph_pool *pool, torch_drop_segment drop) {
  coalesce(pool, pool->users == 0);
  for (torch_piece **link = &pool->pieces; pool->users == 0 && *link;) {
    torch_piece *piece = *link;
    if (piece->state == FREE && piece->size == tl_buffer_size(piece->segment)) {
      *link = piece->next;
      drop(pool->device, piece->segment);
      free(piece);
    } else {
      link = &piece->next;
    }
  }
  if (pool->users == 0 && !pool->pieces) {
    graph_pool **link = &pools;
    while (*link != pool) {
      link = &(*link)->next;
    }
    *link = pool->next;
    free(pool);
  }
}

// ---- Captures ----

tl_status tl_torch_try_begin_graph_pool(int device, tl_torch_graph_pool id,
                                        tl_torch_filter filter) {
  const tl_status status = torch_check_device(device);
  if (status != TL_OK) {
    return status;
  }
  capture *begun = malloc(sizeof *begun);
  pthread_mutex_lock(&lock);
  graph_pool *pool = find_pool(device, id);
  if (begun && !pool && (pool = malloc(sizeof *pool))) {
    *pool = (graph_pool){pools, device, id, 0, NULL};
    pools = pool;
  }
  if (begun && pool) {
    ++pool->users;
    *begun = (capture){captures, pool, filter};
    captures = begun;
  } else {
    free(begun);
    begun = NULL;
  }
  pthread_mutex_unlock(&lock);
  return begun ? TL_OK : torch_no_host_memory();
}

static void end_capture(graph_pool *pool) {
  capture head = {.next = captures}, *previous = &head;
  while (previous->next && previous->next->pool != pool) {
    previous = previous->next;
  }
  capture *ended = previous->next;
  if (ended) {
    previous->next = ended->next;
    captures = head.next;
    if (ended->filter.release) {
      ended->filter.release(ended->filter.user_data);
    }
    free(ended);
    coalesce(pool, true);
  }
}

void tl_torch_end_graph_pool(int device, tl_torch_graph_pool id) {
  if (!torch_is_forked()) {
    pthread_mutex_lock(&lock);
    end_capture(find_pool(device, id));
    pthread_mutex_unlock(&lock);
  }
}

static void release_user(graph_pool *pool, torch_drop_segment drop) {
  if (--pool->users == 0) {
    end_capture(pool);  // One that has failed may have had no end.
    tidy(pool, drop);
  }
}

void torch_graph_release(int device, tl_torch_graph_pool id, torch_drop_segment drop) {
  pthread_mutex_lock(&lock);
  graph_pool *pool = find_pool(device, id);
  if (pool && pool->users) {
    release_user(pool, drop);
  }
  pthread_mutex_unlock(&lock);
}

bool torch_graph_pools_exist(void) { return pools; }

// ---- Pieces ----

static graph_pool *pool_that_wants(int device, void *stream) {
  for (const capture *each = captures; each; each = each->next) {
    if (each->pool->device == device && each->filter.accepts(each->filter.user_data, stream)) {
      return each->pool;
    }
  }
  return NULL;
}

static torch_piece *best_fit(const graph_pool *pool, const void *stream, uint64_t size) {
  torch_piece *best = NULL;
  for (torch_piece *piece = pool->pieces; piece; piece = piece->next) {
    if (piece->state == FREE && piece->stream == stream && piece->size >= size &&
        (!best || piece->size < best->size)) {
      best = piece;
    }
  }
  return best;
}

static uint64_t round_up(uint64_t size, uint64_t unit) {
  return size > UINT64_MAX - unit ? UINT64_MAX : (size + unit - 1) / unit * unit;
}

// Drops the lock meanwhile, because the alloc may block.
static tl_status add_segment(graph_pool *pool, void *stream, tl_pool *source, tl_queue *queue,
                             uint64_t size, torch_piece **out_piece) {
  torch_piece *piece = malloc(sizeof *piece);
  if (!piece) {
    return torch_no_host_memory();
  }
  const uint64_t least = round_up(size, SEGMENT_UNIT);
  const uint64_t wanted =
      size > SEGMENT_UNIT / 2 && size < SHARED_SEGMENT / 2 ? SHARED_SEGMENT : least;
  *piece = (torch_piece){.pool = pool, .stream = stream, .size = wanted};
  pthread_mutex_unlock(&lock);
  tl_status status = tl_queue_alloc(queue, source, wanted, &piece->segment);
  status = status == TL_OK ? tl_buffer_address(piece->segment, &piece->address) : status;
  pthread_mutex_lock(&lock);
  if (status != TL_OK) {
    status = torch_relay(status, "allocate for a graph", pool->device);
    tl_buffer_release(piece->segment);
    free(piece);
    return status;
  }
  piece->next = pool->pieces;
  *out_piece = pool->pieces = piece;
  return TL_OK;
}

static tl_status take_piece(graph_pool *pool, void *stream, tl_pool *source, torch_block *block) {
  const uint64_t size = round_up(block->size, TL_BUFFER_ALIGNMENT);
  torch_piece *piece = best_fit(pool, stream, size);
  // The graph holds a segment too, since its launches may outlast the pool.
  const tl_status status = piece ? torch_relay(tl_buffer_declare_use(piece->segment, block->owner),
                                               "allocate for a graph", pool->device)
                                 : add_segment(pool, stream, source, block->owner, size, &piece);
  if (status != TL_OK || !piece) {
    return status;
  }
  torch_piece *rest = piece->size > size ? malloc(sizeof *rest) : NULL;
  if (rest) {
    *rest = *piece;
    rest->address += size;
    rest->size -= size;
    piece->next = rest;
    piece->size = size;
  }
  piece->state = LIVE;
  block->piece = piece;
  block->buffer = piece->segment;
  block->address = piece->address;
  return TL_OK;
}

tl_status torch_graph_alloc(void *stream, tl_pool *source, torch_block *block,
                            torch_drop_segment drop) {
  if (!captures) {
    return TL_OK;
  }
  tl_status status = TL_OK;
  pthread_mutex_lock(&lock);
  graph_pool *pool = pool_that_wants(block->device, stream);
  if (pool) {
    ++pool->users;
    status = take_piece(pool, stream, source, block);
    release_user(pool, drop);
  }
  pthread_mutex_unlock(&lock);
  return status;
}

void torch_graph_free(torch_piece *piece, bool used_elsewhere, torch_drop_segment drop) {
  pthread_mutex_lock(&lock);
  piece->state = used_elsewhere ? WAITING : FREE;
  tidy(piece->pool, drop);
  pthread_mutex_unlock(&lock);
}
