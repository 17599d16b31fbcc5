// The commands that run a caller's code: a dispatch of its kernel, and a native function that
// launches the same kernel through the driver. Both mix `size` bytes of a source into the target.
#ifndef BENCH_STRESS_OWN_CODE_H_
#define BENCH_STRESS_OWN_CODE_H_

#include "bench/stress/commands.h"

extern const stress_command_kind stress_dispatch, stress_native;

void stress_own_code_open(stress_rig *rig);

// Once the queues have finished. Lists may still hold the executable.
void stress_own_code_close(stress_rig *rig);

// Once the device has closed: fails the run unless each native function ran once for each
// submission, and was released once.
void stress_check_natives(const stress_rig *rig);

#endif  // BENCH_STRESS_OWN_CODE_H_
