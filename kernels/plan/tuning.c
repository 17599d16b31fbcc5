#include "kernels/plan/tuning.h"

static const tl_tuning h100 = {.tiled_pdl_period = 32};

const tl_tuning *tl_tuning_for(const tl_capabilities *caps) {
  (void)caps;
  return &h100;
}
