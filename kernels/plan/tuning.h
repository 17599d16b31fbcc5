// The constants that were fitted by measurement, in one table for each card.
#ifndef KERNELS_PLAN_TUNING_H_
#define KERNELS_PLAN_TUNING_H_

#include "driver/context.h"

typedef struct tl_tuning {
  // PDL launches of the tiled family inherit uneven SM occupancy from each other. One launch in so
  // many goes without PDL, which evens it out (on an H100, from 5.26 to 4.51 us a launch).
  uint32_t tiled_pdl_period;
} tl_tuning;

// The table of the device's card, or of the nearest one that has been measured.
const tl_tuning *tl_tuning_for(const tl_capabilities *caps);

#endif  // KERNELS_PLAN_TUNING_H_
