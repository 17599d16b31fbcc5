#include "kernels/plan/tuning.h"

static const tl_tuning h100 = {.tiled_pdl_period = 32,
                               .costs = {.mma = 1.14F,
                                         .shared_read = 0.57F,
                                         .shared_write = 0.2F,
                                         .step = 70,
                                         .lone_consumer = 20,
                                         .port = 1.1F,
                                         .l2 = 1.9F,
                                         .latency = 900,
                                         .multicast = 150,
                                         .memory = 330,
                                         .mma_power = 0.2F,
                                         .l2_power = 0.05F,
                                         .tile = 200,
                                         .store = 1.0F,
                                         .store_by_hand = 0.5F,
                                         .small_launch = 1500,
                                         .large_launch = 3000,
                                         .doubled_launch = 3000,
                                         .doubled_tile = 0.5F,
                                         .pair = 200,
                                         .large_cluster = 0.1F,
                                         .split = 700,
                                         .split_line = 3},
                               .rules = {.stage_bytes = 24 << 10,
                                         .eager_lines = 32,
                                         .read_once_rows = 16,
                                         .handover_bytes = 24 << 10,
                                         .wide_fetch_rows = 257,
                                         .swizzle_rows = 2048}};

const tl_tuning *tl_tuning_for(const tl_capabilities *caps) {
  (void)caps;
  return &h100;
}
