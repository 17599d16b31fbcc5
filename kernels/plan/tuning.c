#include "kernels/plan/tuning.h"

#include <string.h>

// The H100 and the H200 are one chip, and differ only in the speed of their memory.
#define HOPPER(memory_ns)                                                    \
  {                                                                          \
    .tiled_pdl_period = 32, .second_entry_ns = 3000, .gemv_bytes = 64 << 10, \
    .costs = {.mma = 0.9170F,                                                \
              .shared_read = 0.5837F,                                        \
              .step = 78.05F,                                                \
              .gather = 3.127F,                                              \
              .int4 = 102.0F,                                                \
              .mxfp4 = 118.4F,                                               \
              .fp8 = 131.2F,                                                 \
              .fp8_both = 28.96F,                                            \
              .promote = 0.6535F,                                            \
              .turn = 21.40F,                                                \
              .turn_decode = 0.9917F,                                        \
              .turn_mma = 0.4894F,                                           \
              .port = 0.6371F,                                               \
              .cold_port = 2.294F,                                           \
              .cold_sharer = 0.2426F,                                        \
              .neighbour = 0.2222F,                                          \
              .decode_neighbour = 0.2208F,                                   \
              .l2 = 1.280F,                                                  \
              .merged = 0.9554F,                                             \
              .latency = 682.0F,                                             \
              .memory = (memory_ns),                                         \
              .kept = 0.08349F,                                              \
              .waste = 0.5377F,                                              \
              .mma_power = 0.09803F,                                         \
              .l2_power = 0.2940F,                                           \
              .tile = 149.3F,                                                \
              .packed_tile = 312.6F,                                         \
              .doubled_tile = 2.473F,                                        \
              .store = 4.097F,                                               \
              .store_by_hand = 1.395F,                                       \
              .gate = 7.086F,                                                \
              .chunk = 20.00F,                                               \
              .finish = 1011.F,                                              \
              .direct = 102.9F,                                              \
              .split = 285.0F,                                               \
              .split_block = 39.00F,                                         \
              .split_line = 10.09F,                                          \
              .launch = 19.60F,                                              \
              .block = 11.69F,                                               \
              .cluster = 50.27F,                                             \
              .no_room = 455.9F,                                             \
              .doubled = 480.2F,                                             \
              .ragged = 370.5F,                                              \
              .large_cluster = 0.03980F,                                     \
              .group_team_m = 0.2000F,                                       \
              .group_team_n = 0.07000F,                                      \
              .group_doubled = 0.1000F,                                      \
              .group_unswapped = 0.1200F,                                    \
              .small_entry = 0.1006F},                                       \
    .rules = {                                                               \
      .stage_bytes = 48 << 10,                                               \
      .read_once_rows = 1024,                                                \
      .handover_bytes = 24 << 10,                                            \
      .deep_lines = 160,                                                     \
      .swizzle_rows = 2048                                                   \
    }                                                                        \
  }

static const tl_tuning h100 = HOPPER(272.5F), h200 = HOPPER(191.9F);

const tl_tuning *tl_tuning_for(const tl_capabilities *caps) {
  return strstr(caps->name, "H200") ? &h200 : &h100;
}
