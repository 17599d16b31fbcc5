// One injected fault, which fires at most once.
#ifndef TESTS_SWEEP_FAULT_H_
#define TESTS_SWEEP_FAULT_H_

#include <cstdint>
#include <string>

#include "tideline/status.h"

namespace tl::test {

struct Fault {
  enum Kind { kNone, kFailedCall, kLostDevice, kFailedAllocation };

  void Arm() const;
  void Disarm() const;
  bool Fired() const;

  // Whether the fault accounts for a call that gave this error.
  bool Explains(tl_status status) const;
  std::string Describe() const;

  Kind kind = kNone;
  const char *call = nullptr;
  uint64_t nth = 0;
};

}  // namespace tl::test

#endif  // TESTS_SWEEP_FAULT_H_
