// The constants that were fitted by measurement, in one table for each card.
#ifndef KERNELS_PLAN_TUNING_H_
#define KERNELS_PLAN_TUNING_H_

#include "driver/context.h"

// X(name): a constant of the Hopper kernel's cost model, which //tools/tune fits. Times are in ns,
// and a line is 128 bytes of a k-tile.
#define TL_HOPPER_COSTS(X)                                                                 \
  X(mma)              /* For a slice, and each line of the N side. */                      \
  X(shared_read)      /* For each line that wgmma reads from shared memory. */             \
  X(shared_write)     /* For each line that arrives there. */                              \
  X(step)             /* The least for a k-tile, for each slice of a consumer. */          \
  X(stage)            /* The least for a stage of one k-tile. */                           \
  X(gather)           /* For each row that is gathered. */                                 \
  X(int4)             /* For each slice that is decoded from int4. */                      \
  X(mxfp4)            /* From MXFP4. */                                                    \
  X(fp8)              /* From FP8. */                                                      \
  X(fp8_both)         /* For each slice of FP8 that needs no decoding. */                  \
  X(promote)          /* And for each line of its sums that is added in f32. */            \
  X(turn)             /* The least for a consumer's slice of packed weights. */            \
  X(turn_decode)      /* The multiple of its decoding that adds to that. */                \
  X(turn_mma)         /* The share of its wgmma time that does. */                         \
  X(lone_consumer)    /* What a k-tile gains when no second consumer hides its gaps. */    \
  X(port)             /* For each line into a multiprocessor. */                           \
  X(l2)               /* For each line from L2, when every multiprocessor loads. */        \
  X(gpc_teams)        /* How many teams are near enough to merge their loads. */           \
  X(merged)           /* The share of a load that merging can save. */                     \
  X(merged_multicast) /* The same with multicast. */                                       \
  X(latency)          /* Of a load, which the stages divide. */                            \
  X(multicast)        /* What a team's lockstep adds to that latency. */                   \
  X(memory)           /* For each MB from device memory. */                                \
  X(mma_power)        /* The share of the mean wgmma time that throttling adds. */         \
  X(l2_power)         /* The same for the traffic from L2. */                              \
  X(tile)             /* For each tile of a block. */                                      \
  X(store)            /* For a slice, and each line of the N side that it stores. */       \
  X(store_by_hand)    /* The same again, where TMA cannot store it. */                     \
  X(small_launch)     /* Of a launch that moves in beside the one before it. */            \
  X(large_launch)     /* Of one that waits for room. */                                    \
  X(doubled_launch)   /* Of one with two blocks on a multiprocessor. */                    \
  X(doubled_tile)     /* The share of a tile's ends that the other block leaves bare. */   \
  X(pair)             /* Of a launch with clusters. */                                     \
  X(large_cluster)    /* The share that clusters above two blocks add to a small entry. */ \
  X(split)            /* Of split-K. */                                                    \
  X(split_line)       /* For a slice, and each line of partial sums. */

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
  tl_hopper_costs costs;
  tl_hopper_rules rules;
} tl_tuning;

// The table of the device's card, or of the nearest one that has been measured.
const tl_tuning *tl_tuning_for(const tl_capabilities *caps);

#endif  // KERNELS_PLAN_TUNING_H_
