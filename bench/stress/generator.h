// Decides what a thread does. An operation is a function and a row in one of two tables: kCommands
// for what goes into a list, and kSteps for the rest.
#ifndef BENCH_STRESS_GENERATOR_H_
#define BENCH_STRESS_GENERATOR_H_

#include "bench/stress/memory.h"

// Generates one graph, runs it and checks it.
void stress_run_round(stress_memory *memory);

#endif  // BENCH_STRESS_GENERATOR_H_
