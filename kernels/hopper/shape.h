// The ways to run matmuls on the Hopper kernel, and the plan that each one comes to. table.h
// explains the sides and the teams.
#ifndef KERNELS_HOPPER_SHAPE_H_
#define KERNELS_HOPPER_SHAPE_H_

#include "kernels/hopper/table.h"
#include "kernels/plan/family.h"

typedef struct tl_hopper_card {
  const tl_tuning *tuning;
  uint32_t multiprocessors, shared_bytes;
  // How many clusters of each size run at once, with one block or two on a multiprocessor. They
  // may leave gaps, since none can span two GPCs.
  uint32_t clusters[2][TL_HOPPER_MAX_CLUSTER + 1];
} tl_hopper_card;

// Matmuls of about one size.
typedef struct tl_hopper_class {
  float count;
  uint32_t m, n, k;
} tl_hopper_class;

enum { TL_HOPPER_CLASSES = 8 };

// What the choice of a shape depends on. It has no padding, so that its bytes can be hashed.
typedef struct tl_hopper_work {
  uint32_t max_m, max_n;  // Of one problem, or of a group that is likely.
  uint32_t class_count;
  uint32_t gating;  // TL_GEMM_CONCATENATED, TL_GEMM_INTERLEAVED or 0.
  uint32_t groups;
  uint32_t format, cell_bytes;  // Of packed weights, or 0.
  uint32_t row_scales;          // 1 if an FP8 A has scales for its rows.
  uint32_t finishes;            // 1 if any result needs more than rounding.
  bool a_mn_major, b_mn_major;  // In any of the matmuls.
  bool gathers, invariant;
  tl_hopper_class classes[TL_HOPPER_CLASSES];
} tl_hopper_work;

tl_hopper_work tl_hopper_work_of(const tl_gemm_set *set);

// Only `splits` changes the order in which an element's products are added.
typedef struct tl_hopper_shape {
  uint16_t m_lines, width;  // A block's lines on the M side and on the N side.
  uint8_t swapped, consumers, slices;
  uint8_t small;    // It uses a small entry, so the next launch can move in beside it.
  uint8_t doubled;  // It takes that room itself, with two blocks on a multiprocessor.
  uint8_t team_m, team_n, splits;
} tl_hopper_shape;

static inline uint32_t tl_hopper_shape_blocks(tl_hopper_shape shape) {
  return (uint32_t)shape.team_m * shape.team_n * shape.splits;
}

static inline uint32_t tl_hopper_shape_accumulators(tl_hopper_shape shape) {
  return shape.small ? TL_HOPPER_SMALL_ACCUMULATORS : TL_HOPPER_LARGE_ACCUMULATORS;
}

// A block's tile, in rows and columns of C.
static inline uint32_t tl_hopper_tile_m(tl_hopper_shape shape) {
  return shape.swapped ? shape.width : shape.m_lines;
}

static inline uint32_t tl_hopper_tile_n(const tl_hopper_work *work, tl_hopper_shape shape) {
  return shape.swapped ? shape.m_lines >> (work->gating != 0) : shape.width;
}

static inline uint32_t tl_hopper_most_width(const tl_hopper_work *work, tl_hopper_shape shape) {
  const uint32_t accumulators = tl_hopper_shape_accumulators(shape);
  return work->format ? TL_HOPPER_MAX_PACKED_WIDTH(accumulators, shape.slices, work->format)
                      : TL_HOPPER_MAX_WIDTH(accumulators, shape.slices);
}

static inline uint32_t tl_hopper_work_width(const tl_hopper_work *work, uint32_t lines) {
  return tl_hopper_width(lines, work->a_mn_major || work->b_mn_major, work->format);
}

// Whether B has to be on the M side.
static inline bool tl_hopper_must_swap(const tl_hopper_work *work) {
  return work->gating || work->gathers || work->format;
}

// What the M side's lines must be a multiple of.
uint32_t tl_hopper_m_side_unit(const tl_hopper_work *work, tl_hopper_shape shape);

// `one_tile` is that of the plan.
bool tl_hopper_can_run(const tl_hopper_card *card, const tl_hopper_work *work,
                       tl_hopper_shape shape, bool one_tile);

// The plan of a shape that can run, but for its counts of rows and tiles.
tl_hopper_plan tl_hopper_lay_out(const tl_hopper_card *card, const tl_hopper_work *work,
                                 tl_hopper_shape shape, bool one_tile);

// The shared memory that a plan needs, with this many slices for each consumer.
uint32_t tl_hopper_shared_bytes(const tl_hopper_plan *plan, uint32_t slices);

#endif  // KERNELS_HOPPER_SHAPE_H_
