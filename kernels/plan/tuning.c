#include "kernels/plan/tuning.h"

static const tl_tuning h100 = {.tiled_pdl_period = 32,
                               .costs = {.mma = 0.8246F, .shared_read = 0.04017F, .shared_write = 0.03377F, .step = 83.34F, .stage = 48.00F, .gather = 4.335F, .int4 = 58.17F, .mxfp4 = 78.94F, .fp8 = 68.70F, .fp8_both = 40.70F, .promote = 0.6809F, .turn = 108.2F, .turn_decode = 1.710F, .turn_mma = 0.08358F, .lone_consumer = 2.039e-08F, .port = 0.7239F, .l2 = 1.539F, .gpc_teams = 1.600F, .merged = 0.9632F, .merged_multicast = 0.2016F, .latency = 1036.F, .multicast = 5.206e-06F, .memory = 300.6F, .mma_power = 0.4442F, .l2_power = 0.09154F, .tile = 592.4F, .store = 0.9421F, .store_by_hand = 0.2285F, .small_launch = 900.2F, .large_launch = 1703.F, .doubled_launch = 2590.F, .doubled_tile = 1.561F, .pair = 9.486e-05F, .large_cluster = 0.01787F, .split = 737.2F, .split_line = 11.36F},
                               .rules = {.stage_bytes = 24 << 10,
                                         .read_once_rows = 1024,
                                         .handover_bytes = 24 << 10,
                                         .deep_lines = 160,
                                         .swizzle_rows = 2048}};

const tl_tuning *tl_tuning_for(const tl_capabilities *caps) {
  (void)caps;
  return &h100;
}
