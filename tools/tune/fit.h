// Fits the cost model's constants to measured times, and says how well it then chooses.
#ifndef TOOLS_TUNE_FIT_H_
#define TOOLS_TUNE_FIT_H_

#include "tools/tune/samples.h"

// Every so many of the problems are left out of a fit, to judge it by.
enum { TUNE_HELD_OUT = 4 };

tl_hopper_costs tune_fit(const tune_samples *all, tl_hopper_costs start);

// Prints how much slower the choices are than the fastest shapes that were timed.
void tune_report_regret(const tune_samples *all, tl_hopper_costs costs, const char *title,
                        bool verbose);

// Prints them as kernels/plan/tuning.c has them.
void tune_print_costs(tl_hopper_costs costs);

#endif  // TOOLS_TUNE_FIT_H_
