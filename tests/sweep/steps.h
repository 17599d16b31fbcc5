// The program that the sweep runs, as steps that each start on a newly opened device.
#ifndef TESTS_SWEEP_STEPS_H_
#define TESTS_SWEEP_STEPS_H_

#include "tests/sweep/trial.h"

namespace tl::test {

struct Step {
  // A step that opens the device does so with the fault armed.
  enum Role { kUses, kOpens, kCloses };

  const char *name;
  void (*run)(Trial &trial);
  Role role = kUses;
  bool one_mode = false;  // What it tests does not depend on the fallbacks.
};

const std::vector<Step> &Steps();

// What a device has to manage after a fault: a matmul handed across its queues, its full speed, and
// an empty pool.
void UseAgain(Trial &trial);

// In elastic_steps.cc.
void MovingPages(Trial &t);
void GrowingAndShrinking(Trial &t);
void SleepAndWake(Trial &t);

// In serving_steps.cc.
void RoutedOnTheDevice(Trial &t);
void NarrowWeights(Trial &t);
void InTheCallersCapture(Trial &t);
void AdmitAndCancel(Trial &t);

}  // namespace tl::test

#endif  // TESTS_SWEEP_STEPS_H_
