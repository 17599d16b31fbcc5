// Shows which kernel path was planned last, and can force the shape of the Hopper kernel.
#ifndef TESTS_SHIM_PATHS_SHIM_H_
#define TESTS_SHIM_PATHS_SHIM_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SHIM_LARGE = 1, SHIM_SMALL, SHIM_DOUBLED };
enum { SHIM_A_ON_M_SIDE = 1, SHIM_B_ON_M_SIDE };

// A field that is 0 is drawn from the seed. See kernels/hopper/shape.h.
typedef struct shim_shape {
  uint32_t room, slices, side, team_m, team_n, splits, width, consumers;
  uint64_t seed;
} shim_shape;

// Until it is called with NULL. A launch that no such shape can run fails its submission.
void shim_force_shape(const shim_shape *shape);

// Such as "hopper large slices=2 side=B team=2x1x1 width=72 consumers=2 m_lines=256 plans=1",
// "gemv warps=8", or "tiles=64x64 splits=2" for the other families. Reading it clears it.
const char *shim_take_path(void);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SHIM_PATHS_SHIM_H_
