// Times one shape of the Hopper kernel, as a link of a graph whose weights are cold.
#ifndef TOOLS_TUNE_RIG_H_
#define TOOLS_TUNE_RIG_H_

#include "kernels/hopper/hopper.h"
#include "tools/tune/problem.h"

typedef struct tune_rig tune_rig;

// Ends the program if there is no device that runs the Hopper kernel.
tune_rig *tune_rig_open(bool emulated);
void tune_rig_close(tune_rig *rig);

// Its tuning may be replaced between measurements.
tl_hopper_card *tune_rig_card(tune_rig *rig);

// `estimate`, in ns, decides how long the chain is.
void tune_rig_set_problem(tune_rig *rig, tune_problem problem, float estimate, uint64_t *random);

// In ns. Ends the program if the result differs from that of the problem's first shape.
float tune_rig_time(tune_rig *rig, tl_hopper_shape shape);

#endif  // TOOLS_TUNE_RIG_H_
