#include "scheduler/program/hazards/keys.h"

#include "base/math.h"

enum { ALLOWANCE_PER_ACCESS = 16, ALLOWANCE_PER_LIST = 65536 };

// What an access has inside one cluster.
typedef struct tl_part {
  tl_region region;  // Simplified, with its offset counted from the cluster's first byte.
  size_t access;
  tl_interval *cluster;
} part;

// A cluster, seen as a matrix.
typedef struct matrix {
  uint64_t first_key, pitch, rows;
  part *const *parts;
  size_t part_count;
} matrix;

// An election in one pass. A value with more than half of the votes ends as the leader.
typedef struct election {
  uint64_t leader, lead;
} election;

static bool is_contiguous(const tl_region *region) {
  return region->rows == 1 && region->count == 1;
}

// Makes each block one run, gaps included.
static void join_rows(tl_region *region) {
  region->width += (region->rows - 1) * region->pitch;
  region->rows = 1;
}

static bool steps_by_rows(const tl_region *region) {
  return region->rows > 1 && region->stride % region->pitch == 0;
}

// Makes the batch one block, gaps included.
static void join_blocks(tl_region *region) {
  if (steps_by_rows(region)) {
    region->rows += (region->count - 1) * (region->stride / region->pitch);
  } else {
    region->width += (region->count - 1) * region->stride;
  }
  region->count = 1;
  if (region->width >= region->pitch) {
    join_rows(region);
  }
}

// The same bytes, with rows and blocks joined where there are no gaps between them.
static tl_region simplified(tl_region region) {
  if (region.width == region.pitch) {
    join_rows(&region);
  }
  if (region.count > 1 &&
      (region.stride <= region.width ||
       (steps_by_rows(&region) && region.stride / region.pitch <= region.rows))) {
    join_blocks(&region);
  }
  return region;
}

// The cluster that holds this byte, or NULL.
static tl_interval *cluster_at(const tl_keys *keys, uint64_t offset) {
  if (keys->clusters.count == 0) {
    return NULL;
  }
  tl_interval *cluster = keys->clusters.items;
  for (size_t count = keys->clusters.count; count > 1; count -= count / 2) {
    cluster += cluster[count / 2].first <= offset ? count / 2 : 0;
  }
  return cluster->first <= offset && offset <= cluster->last ? cluster : NULL;
}

static tl_status add_part(tl_keys *keys, tl_interval *cluster, tl_region region, size_t access) {
  TL_TRY(TL_RESERVE(keys->parts, keys->part_capacity, keys->part_count + 1));
  region.offset -= cluster->first;
  keys->parts[keys->part_count] = (part){region, access, cluster};
  keys->part_count++;
  cluster->access++;
  return TL_OK;
}

static tl_region range(uint64_t begin, uint64_t end) {
  return (tl_region){begin, end - begin, 1, end - begin, 1, 0};
}

// Gives the ends of a contiguous range to the clusters that they cut, and maps the rest.
static tl_status add_range(tl_keys *keys, uint64_t begin, uint64_t end, size_t access) {
  tl_interval *cluster = cluster_at(keys, begin);
  if (cluster && begin > cluster->first) {
    const uint64_t cut = tl_min(end, cluster->last + 1);
    TL_TRY(add_part(keys, cluster, range(begin, cut), access));
    begin = cut;
  }
  cluster = begin < end ? cluster_at(keys, end - 1) : NULL;
  if (cluster && end <= cluster->last) {
    TL_TRY(add_part(keys, cluster, range(cluster->first, end), access));
    end = cluster->first;
  }
  return begin < end ? tl_intervals_add(&keys->intervals, 2 * begin, 2 * (end - 1) + 1, access)
                     : TL_OK;
}

static void vote(election *e, uint64_t value) {
  if (e->lead == 0) {
    e->leader = value;
  }
  e->lead = value == e->leader ? e->lead + 1 : e->lead - 1;
}

// With no pitch among the parts, a stride serves as one. Either is less than the cluster's size.
static matrix choose_matrix(const tl_interval *cluster, part *const *parts, size_t count) {
  matrix m = {.first_key = 2 * cluster->first, .parts = parts, .part_count = count};
  election pitch = {0};
  election stride = {.leader = 1};
  for (size_t i = 0; i < count; i++) {
    const tl_region *region = &parts[i]->region;
    if (region->rows > 1) {
      vote(&pitch, region->pitch);
    } else if (region->count > 1) {
      vote(&stride, region->stride);
    }
  }
  m.pitch = pitch.leader ? pitch.leader : stride.leader;
  m.rows = (cluster->last - cluster->first) / m.pitch + 1;
  return m;
}

// Leaves every block either contiguous or of the matrix's pitch. Returns how many blocks there are,
// or some number above `limit`.
static uint64_t fit_parts(const matrix *m, uint64_t limit) {
  uint64_t blocks = 0;
  for (size_t i = 0; i < m->part_count; i++) {
    tl_region *region = &m->parts[i]->region;
    if (region->rows > 1 && region->pitch != m->pitch) {
      join_rows(region);
      *region = simplified(*region);
    }
    if (region->rows == 1 && region->count > 1 && region->stride == m->pitch) {
      *region = (tl_region){region->offset, region->width, region->count, m->pitch, 1, 0};
    }
    blocks += tl_min(region->count, limit + 1);
  }
  return blocks;
}

static tl_status add_rectangle(tl_keys *keys, uint64_t left, uint64_t right, uint64_t top,
                               uint64_t bottom, size_t access) {
  TL_TRY(tl_intervals_add(&keys->columns, left, right, access));
  return tl_intervals_add(&keys->rows, top, bottom, access);
}

// A run that wraps is the end of one row, some whole rows, and the start of another. A block of
// several runs is narrower than the pitch, so it has no whole rows.
static tl_status add_block(tl_keys *keys, uint64_t pitch, const part *p, uint64_t offset) {
  const uint64_t last = offset + p->region.width - 1;
  const uint64_t left = offset % pitch;
  const uint64_t right = last % pitch;
  const uint64_t more_rows = p->region.rows - 1;
  uint64_t top = offset / pitch;
  uint64_t bottom = last / pitch;
  if (top == bottom) {
    return add_rectangle(keys, left, right, top, top + more_rows, p->access);
  }
  if (left > 0) {
    TL_TRY(add_rectangle(keys, left, pitch - 1, top, top + more_rows, p->access));
    top++;
  }
  if (right < pitch - 1) {
    TL_TRY(add_rectangle(keys, 0, right, bottom, bottom + more_rows, p->access));
    bottom--;
  }
  return top <= bottom ? add_rectangle(keys, 0, pitch - 1, top, bottom, p->access) : TL_OK;
}

static tl_status cut_into_rectangles(tl_keys *keys, const matrix *m, uint64_t largest_batch) {
  keys->columns.count = keys->rows.count = 0;
  for (size_t i = 0; i < m->part_count; i++) {
    part *p = m->parts[i];
    if (p->region.count > largest_batch) {
      join_blocks(&p->region);
    }
    for (uint64_t block = 0; block < p->region.count; block++) {
      TL_TRY(add_block(keys, m->pitch, p, p->region.offset + block * p->region.stride));
    }
  }
  return TL_OK;
}

// Such a rectangle's keys run on from one strip to the next.
static bool is_full_height(const matrix *m, const tl_interval *rows) {
  return rows->first == 0 && rows->last == m->rows - 1;
}

// How many intervals the rectangles need beyond one each.
static uint64_t count_crossings(const tl_keys *keys, const matrix *m) {
  uint64_t crossings = 0;
  for (size_t i = 0; i < keys->columns.count; i++) {
    if (!is_full_height(m, &keys->rows.items[i])) {
      crossings += keys->columns.items[i].last - keys->columns.items[i].first;
    }
  }
  return crossings;
}

static void pair_up_strips(tl_intervals *strips) {
  for (size_t i = 0; i < strips->count; i++) {
    strips->items[i].first /= 2;
    strips->items[i].last /= 2;
  }
}

static tl_status map_rectangles(tl_keys *keys, const matrix *m) {
  for (size_t i = 0; i < keys->columns.count; i++) {
    const tl_interval strips = keys->columns.items[i];
    const tl_interval rows = keys->rows.items[i];
    const uint64_t at_once = is_full_height(m, &rows) ? strips.last - strips.first + 1 : 1;
    for (uint64_t strip = strips.first; strip <= strips.last; strip += at_once) {
      const uint64_t key = m->first_key + strip * m->rows;
      TL_TRY(tl_intervals_add(&keys->intervals, key + rows.first,
                              key + (at_once - 1) * m->rows + rows.last, rows.access));
    }
  }
  return TL_OK;
}

static tl_status map_cluster(tl_keys *keys, matrix m) {
  const uint64_t allowance = ALLOWANCE_PER_ACCESS * m.part_count + keys->spare_allowance;
  const bool all_blocks = fit_parts(&m, allowance) <= allowance;
  TL_TRY(cut_into_rectangles(keys, &m, all_blocks ? allowance : allowance / m.part_count));

  size_t strip_count = 0;
  TL_TRY(tl_intervals_rank(&keys->columns, &keys->sorter, &strip_count));
  uint64_t crossings = count_crossings(keys, &m);
  while (crossings > allowance) {
    pair_up_strips(&keys->columns);
    crossings = count_crossings(keys, &m);
  }
  const uint64_t used = tl_min(tl_max(keys->columns.count, crossings), allowance);
  keys->spare_allowance = tl_min(keys->spare_allowance, allowance - used);
  return map_rectangles(keys, &m);
}

static tl_status find_clusters(tl_keys *keys, const tl_access *accesses, const size_t *members,
                               size_t count) {
  keys->clusters.count = keys->part_count = 0;
  for (size_t i = 0; i < count; i++) {
    const tl_region region = simplified(accesses[members[i]].region);
    if (!is_contiguous(&region)) {
      TL_TRY(tl_intervals_add(&keys->clusters, region.offset, tl_region_last(&region), 0));
    }
  }
  return tl_intervals_merge(&keys->clusters, &keys->sorter);
}

// A cluster's parts may lie far apart. From an array their cache misses overlap, as those of a
// linked list would not.
static tl_status map_clusters(tl_keys *keys) {
  if (keys->part_count > keys->grouped_capacity) {
    TL_TRY(
        tl_grow((void *)&keys->grouped, &keys->grouped_capacity, keys->part_count, sizeof(part *)));
  }
  tl_interval *clusters = keys->clusters.items;
  for (size_t i = 1; i < keys->clusters.count; i++) {
    clusters[i].access += clusters[i - 1].access;
  }
  // Each cluster's end becomes its start.
  for (size_t i = 0; i < keys->part_count; i++) {
    keys->grouped[--keys->parts[i].cluster->access] = &keys->parts[i];
  }
  for (size_t i = 0; i < keys->clusters.count; i++) {
    const size_t first = clusters[i].access;
    const size_t end = i + 1 < keys->clusters.count ? clusters[i + 1].access : keys->part_count;
    TL_TRY(map_cluster(keys, choose_matrix(&clusters[i], keys->grouped + first, end - first)));
  }
  return TL_OK;
}

void tl_keys_begin_list(tl_keys *keys) { keys->spare_allowance = ALLOWANCE_PER_LIST; }

tl_status tl_keys_map_buffer(tl_keys *keys, const tl_access *accesses, const size_t *members,
                             size_t count) {
  keys->intervals.count = 0;
  TL_TRY(find_clusters(keys, accesses, members, count));
  for (size_t i = 0; i < count; i++) {
    const tl_region region = simplified(accesses[members[i]].region);
    tl_interval *cluster = is_contiguous(&region) ? NULL : cluster_at(keys, region.offset);
    TL_TRY(cluster ? add_part(keys, cluster, region, members[i])
                   : add_range(keys, region.offset, region.offset + region.width, members[i]));
  }
  TL_TRY(map_clusters(keys));
  return tl_intervals_rank(&keys->intervals, &keys->sorter, &keys->point_count);
}

void tl_keys_free(tl_keys *keys) {
  tl_free(keys->intervals.items);
  tl_free(keys->clusters.items);
  tl_free(keys->parts);
  tl_free((void *)keys->grouped);
  tl_free(keys->columns.items);
  tl_free(keys->rows.items);
  tl_free(keys->sorter.entries);
}
