// The CPU twins of an expert layer's own kernels.
#ifndef KERNELS_EXPERTS_TWINS_H_
#define KERNELS_EXPERTS_TWINS_H_

#include "driver/twin.h"

extern const tl_twin tl_route_twin, tl_combine_twin, tl_token_up_twin, tl_token_down_twin;

#endif  // KERNELS_EXPERTS_TWINS_H_
