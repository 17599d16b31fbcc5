// The constants that were fitted by measurement, in one table for each card.
#ifndef KERNELS_PLAN_TUNING_H_
#define KERNELS_PLAN_TUNING_H_

#include "driver/context.h"

// X(name): a constant of the Hopper kernel's cost model, which //tools/tune fits. Times are in ns,
// and a line is 128 bytes of a k-tile.
#define TL_HOPPER_COSTS(X)                                                            \
  X(mma)              /* For a slice, and each line of the N side. */                 \
  X(shared_read)      /* For each line that wgmma reads from shared memory. */        \
  X(step)             /* The least for a k-tile, for each slice of a consumer. */     \
  X(gather)           /* For each row that is gathered. */                            \
  X(int4)             /* For each slice that is decoded from int4. */                 \
  X(mxfp4)            /* From MXFP4. */                                               \
  X(fp8)              /* From FP8. */                                                 \
  X(fp8_both)         /* For each slice of FP8 that needs no decoding. */             \
  X(promote)          /* And for each line of its sums that is added in f32. */       \
  X(turn)             /* The least for a consumer's slice of packed weights. */       \
  X(turn_decode)      /* The multiple of its decoding that adds to that. */           \
  X(turn_mma)         /* The share of its wgmma time that does. */                    \
  X(port)             /* For each line into a multiprocessor. */                      \
  X(cold_port)        /* The same for a line from device memory. */                   \
  X(cold_sharer)      /* What each further team that reads it does to warm it. */     \
  X(neighbour)        /* The share that a second block there adds to both. */         \
  X(decode_neighbour) /* And to decoding. */                                          \
  X(l2)               /* For each line from L2, when every multiprocessor loads. */   \
  X(merged)           /* How many teams are near enough to merge their loads. */      \
  X(latency)          /* Of a load, which the stages divide. */                       \
  X(memory)           /* For each MB from device memory. */                           \
  X(kept)             /* The share that it adds if B is not the first to leave L2. */ \
  X(waste)            /* The share of a box's spare columns that adds to it. */       \
  X(mma_power)        /* The share of the mean wgmma time that throttling adds. */    \
  X(l2_power)         /* The same for the traffic from L2. */                         \
  X(tile)             /* For each tile of a block. */                                 \
  X(packed_tile)      /* More for one of packed weights. */                           \
  X(doubled_tile)     /* The multiple of a tile's ends, with two blocks at once. */   \
  X(store)            /* For a slice, and each line of the N side that it stores. */  \
  X(store_by_hand)    /* The same again, where TMA cannot store it. */                \
  X(gate)             /* The same again, for a gate. */                               \
  X(chunk)            /* For each chunk that a consumer stores. */                    \
  X(finish)           /* More, if it needs more than rounding. */                     \
  X(direct)           /* For each 8 rows of a slice that are stored directly. */      \
  X(split)            /* Of split-K. */                                               \
  X(split_block)      /* For each share of k. */                                      \
  X(split_line)       /* For a slice, and each line of partial sums. */               \
  X(launch)           /* Of any launch. */                                            \
  X(block)            /* For each block that it starts with. */                       \
  X(cluster)          /* For each further block of a cluster. */                      \
  X(no_room)          /* If the next launch cannot move in beside it. */              \
  X(doubled)          /* If it has two blocks on a multiprocessor. */                 \
  X(ragged)           /* If its tiles share cache lines of C. */                      \
  X(large_cluster)    /* The share that clusters above two blocks add. */             \
  X(group_team_m)     /* The share that a team along m adds to a grouped matmul. */   \
  X(group_team_n)     /* The same for a team along n. */                              \
  X(group_doubled)    /* For two blocks on a multiprocessor. */                       \
  X(group_unswapped)  /* For rows on the M side, whose tiles cannot narrow. */        \
  X(small_entry)      /* The share that a small entry adds, unless it decodes B. */

// X(name): a limit by which the Hopper kernel's plans are laid out. //tools/tune tries others.
#define TL_HOPPER_RULES(X)                                                                    \
  X(stage_bytes)    /* A stage has as many k-tiles as fit this. */                            \
  X(read_once_rows) /* Up to this m, B is marked to leave L2 first. */                        \
  X(handover_bytes) /* Of B, left to a block when the next launch starts on its own. */       \
  X(deep_lines)     /* Up to so many lines of both sides, a stage has two k-tiles or more. */ \
  X(swizzle_rows)   /* Tiles go down groups of so many rows, which keeps operands in L2. */

typedef struct tl_hopper_costs {
#define TL_FIELD(name) float name;
  TL_HOPPER_COSTS(TL_FIELD)
#undef TL_FIELD
} tl_hopper_costs;

typedef struct tl_hopper_rules {
#define TL_FIELD(name) uint32_t name;
  TL_HOPPER_RULES(TL_FIELD)
#undef TL_FIELD
} tl_hopper_rules;

typedef struct tl_tuning {
  // PDL launches of the tiled family inherit uneven SM occupancy from each other. One launch in so
  // many goes without PDL, which evens it out (on an H100, from 5.26 to 4.51 us a launch).
  uint32_t tiled_pdl_period;
  // A chain of different layers is faster if they share one entry of the Hopper kernel (on an H100,
  // 152 and not 157 us for Llama-3.1-8B's four at one row). So a matmul without groups is charged
  // this for two slices. //tools/tune repeats one layer, and cannot see it.
  float second_entry_ns;
  // The GEMV family has a matmul if no multiprocessor gets more of its weights than this.
  uint32_t gemv_bytes;
  tl_hopper_costs costs;
  tl_hopper_rules rules;
} tl_tuning;

// The table of the device's card, or of the nearest one that has been measured.
const tl_tuning *tl_tuning_for(const tl_capabilities *caps);

#endif  // KERNELS_PLAN_TUNING_H_
