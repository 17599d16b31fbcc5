#include "scheduler/program/hazards/hazards.h"

#include <string.h>

#include "base/alloc.h"
#include "base/inline.h"
#include "scheduler/program/hazards/keys.h"
#include "scheduler/program/hazards/level_tree.h"

// How a list uses a buffer. Only a contested one can have conflicts, and only it gets a tree.
enum { USED = 1, USED_AGAIN = USED << 1, WRITTEN = 4, CONTESTED = USED | USED_AGAIN | WRITTEN };

enum { ACCESSES_AHEAD = 12, COLD_LEVELS = 4 };

// The spans of one access.
typedef struct slice {
  size_t first, count;
} slice;

struct tl_hazards {
  bool any_contested;   // If not, only `uses` is filled in.
  uint8_t *uses;        // By buffer.
  size_t *members;      // The indices of the accesses to contested buffers, buffer after buffer.
  size_t *member_ends;  // By buffer.
  slice *slices;        // By access.
  tl_level_span *spans;
  tl_level_node *nodes;  // All the trees.
  size_t access_count, span_count, node_count;
  size_t use_capacity, member_capacity, member_end_capacity;
  size_t slice_capacity, span_capacity, node_capacity;
  tl_keys keys;
};

// All that most lists need. Returns whether any buffer is contested.
static bool note_uses(uint8_t *uses, const tl_access *accesses, size_t count) {
  bool contested = false;
  for (size_t i = 0; i < count; i++) {
    uint8_t *use = &uses[accesses[i].buffer];
    const unsigned now = *use | (*use & USED) << 1 | USED | accesses[i].write * WRITTEN;
    *use = (uint8_t)now;
    contested |= now == CONTESTED;
  }
  return contested;
}

static tl_status group_by_buffer(tl_hazards *h, const tl_access *accesses, size_t access_count,
                                 size_t buffer_count) {
  TL_TRY(TL_RESERVE(h->members, h->member_capacity, access_count));
  TL_TRY(TL_RESERVE(h->member_ends, h->member_end_capacity, buffer_count));
  size_t *ends = h->member_ends;
  memset(ends, 0, buffer_count * sizeof *ends);
  for (size_t i = 0; i < access_count; i++) {
    ends[accesses[i].buffer] += h->uses[accesses[i].buffer] == CONTESTED;
  }
  size_t total = 0;
  for (size_t buffer = 0; buffer < buffer_count; buffer++) {
    const size_t count = ends[buffer];
    ends[buffer] = total;
    total += count;
  }
  for (size_t i = 0; i < access_count; i++) {
    if (h->uses[accesses[i].buffer] == CONTESTED) {
      h->members[ends[accesses[i].buffer]++] = i;
    }
  }
  return TL_OK;
}

// Gives one buffer its tree, and each of its accesses the spans that it has there.
static tl_status add_buffer(tl_hazards *h, const tl_access *accesses, const size_t *members,
                            size_t count) {
  TL_TRY(tl_keys_map_buffer(&h->keys, accesses, members, count));
  const tl_intervals intervals = h->keys.intervals;
  const size_t leaves = h->keys.point_count;
  TL_TRY(TL_RESERVE(h->spans, h->span_capacity, h->span_count + intervals.count));
  for (size_t i = 0; i < intervals.count; i++) {
    h->slices[intervals.items[i].access].count++;
  }
  // Each slice starts out at its end, and is filled backwards.
  for (size_t i = 0; i < count; i++) {
    h->span_count += h->slices[members[i]].count;
    h->slices[members[i]].first = h->span_count;
  }
  for (size_t i = 0; i < intervals.count; i++) {
    const tl_interval ranks = intervals.items[i];
    h->spans[--h->slices[ranks.access].first] = (tl_level_span){
        h->node_count, leaves + ranks.first, leaves + ranks.last + 1, accesses[ranks.access].write};
  }
  h->node_count += 2 * leaves;
  return TL_OK;
}

static tl_status build_trees(tl_hazards *h, const tl_access *accesses, size_t access_count,
                             size_t buffer_count) {
  TL_TRY(group_by_buffer(h, accesses, access_count, buffer_count));
  TL_TRY(TL_RESERVE(h->slices, h->slice_capacity, access_count));
  memset(h->slices, 0, access_count * sizeof *h->slices);
  h->access_count = access_count;
  h->span_count = h->node_count = 0;
  tl_keys_begin_list(&h->keys);
  size_t begin = 0;
  for (size_t buffer = 0; buffer < buffer_count; buffer++) {
    const size_t end = h->member_ends[buffer];
    if (end > begin) {
      TL_TRY(add_buffer(h, accesses, h->members + begin, end - begin));
    }
    begin = end;
  }
  TL_TRY(TL_RESERVE(h->nodes, h->node_capacity, h->node_count));
  memset(h->nodes, 0, h->node_count * sizeof *h->nodes);
  return TL_OK;
}

tl_status tl_hazards_prepare(const tl_access *accesses, size_t access_count, size_t buffer_count,
                             tl_hazards **hazards) {
  if (!*hazards) {
    *hazards = tl_calloc(1, sizeof **hazards);
  }
  tl_hazards *h = *hazards;
  if (!h) {
    return TL_NO_HOST_MEMORY("a list's hazards");
  }
  h->any_contested = false;
  if (access_count == 0) {
    return TL_OK;
  }
  TL_TRY(TL_RESERVE(h->uses, h->use_capacity, buffer_count));
  memset(h->uses, 0, buffer_count);
  if (note_uses(h->uses, accesses, access_count)) {
    TL_TRY(build_trees(h, accesses, access_count, buffer_count));
    h->any_contested = true;
  }
  return TL_OK;
}

void tl_hazards_destroy(tl_hazards *hazards) {
  if (!hazards) {
    return;
  }
  tl_keys_free(&hazards->keys);
  tl_free(hazards->uses);
  tl_free(hazards->members);
  tl_free(hazards->member_ends);
  tl_free(hazards->slices);
  tl_free(hazards->spans);
  tl_free(hazards->nodes);
  tl_free(hazards);
}

// The low levels of a large tree are not in the cache. Unless this is inlined early, the compiler
// drops it as having no effect.
static TL_ALWAYS_INLINE void prefetch_leaf(const tl_hazards *hazards, size_t access) {
  if (access < hazards->access_count && hazards->slices[access].count) {
    const tl_level_span *span = &hazards->spans[hazards->slices[access].first];
    for (int level = 0; level < COLD_LEVELS; level++) {
      __builtin_prefetch(&hazards->nodes[span->tree + (span->begin >> level)], 1);
    }
  }
}

uint32_t tl_hazards_lowest(const tl_hazards *hazards, size_t first, size_t count) {
  uint32_t level = 0;
  for (size_t i = first; hazards->any_contested && i < first + count; i++) {
    prefetch_leaf(hazards, i + ACCESSES_AHEAD);
    const slice spans = hazards->slices[i];
    for (size_t j = 0; j < spans.count; j++) {
      level = tl_level_tree_query(hazards->nodes, hazards->spans[spans.first + j], level);
    }
  }
  return level;
}

void tl_hazards_place(tl_hazards *hazards, size_t first, size_t count, uint32_t level) {
  for (size_t i = first; hazards->any_contested && i < first + count; i++) {
    const slice spans = hazards->slices[i];
    for (size_t j = 0; j < spans.count; j++) {
      tl_level_tree_record(hazards->nodes, hazards->spans[spans.first + j], level);
    }
  }
}
