#include "tests/sweep/fault.h"

#include "tests/shim/sweep/shim.h"
#include "tests/support/status.h"
#include "tideline/emulator.h"

namespace tl::test {

void Fault::Arm() const {
  if (kind == kFailedCall) {
    REQUIRE_OK(tl_emulator_fail_call(call, nth, 0));
  } else if (kind == kLostDevice) {
    REQUIRE_OK(tl_emulator_lose_device_at_call(0, call, nth));
  } else if (kind == kFailedAllocation) {
    shim_watch_allocations(nth);
  }
}

void Fault::Disarm() const {
  if (kind == kFailedAllocation) {
    shim_unwatch_allocations();
  } else {
    tl_emulator_disarm();
  }
}

bool Fault::Fired() const {
  return kind == kFailedAllocation ? shim_allocation_count() >= nth
                                   : tl_emulator_fault_fired() != nullptr;
}

bool Fault::Explains(tl_status status) const {
  if (!Fired()) {
    return false;
  }
  if (kind == kFailedCall) {
    return status == TL_DRIVER_ERROR || status == TL_OUT_OF_MEMORY;
  }
  return status == (kind == kLostDevice ? TL_DEVICE_LOST : TL_OUT_OF_MEMORY);
}

std::string Fault::Describe() const {
  const std::string number = std::to_string(nth);
  switch (kind) {
    case kFailedCall:
      return "call " + number + " of " + call + " fails";
    case kLostDevice:
      return "the device is lost at call " + number + " of " + call;
    case kFailedAllocation:
      return "host allocation " + number + " fails";
    default:
      return "no fault";
  }
}

}  // namespace tl::test
