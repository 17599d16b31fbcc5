// Runs each step of steps.cc, in each mode, once for every fault that it can meet.
//
// Calls are numbered for each entry point apart, because the number of polls differs from run to
// run. Polls, and the context calls around them, have no fixed end: they are swept one by one up to
// a limit, and from there at numbers that double. The calls of IsRoutine() are swept only in the
// steps that open or close the device.
//
// Streams are eager here, which is the fastest. TIDELINE_EMULATOR_SCHEDULE=late or =hostile gives a
// slower sweep, with more work in flight when the fault comes.
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <tuple>

#include "tests/shim/sweep/shim.h"
#include "tests/sweep/steps.h"

namespace tl::test {

void PrintTo(const Step &step, std::ostream *out) { *out << step.name; }

namespace {

uint64_t Next(const Fault &fault) {
  static const std::map<std::string, uint64_t> limits = {
      {"cuEventQuery", 4},    {"cuCtxPushCurrent", 8},
      {"cuCtxPopCurrent", 4}, {"cuThreadExchangeStreamCaptureMode", 4},
      {"cuCtxGetCurrent", 4},
  };
  const auto limit = fault.call ? limits.find(fault.call) : limits.end();
  return limit == limits.end() || fault.nth < limit->second ? fault.nth + 1 : fault.nth * 2;
}

// Every step reaches these by the same code: leaving a context, or destroying a device.
bool IsRoutine(const char *call) {
  static const std::set<std::string> calls = {
      "cuCtxGetCurrent",  "cuCtxPopCurrent",          "cuThreadExchangeStreamCaptureMode",
      "cuModuleUnload",   "cuStreamDestroy",          "cuEventDestroy",
      "cuMemPoolDestroy", "cuDevicePrimaryCtxRelease"};
  return calls.count(call) > 0;
}

ptrdiff_t OpenDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class Sweep : public MachineTest, public testing::WithParamInterface<std::tuple<Step, Mode>> {
 protected:
  Sweep() {
    if (!std::getenv("TIDELINE_EMULATOR_SCHEDULE")) {
      machine.schedule = TL_EMULATOR_EAGER;
    }
  }

  void TearDown() override {
    EXPECT_EQ(OpenDescriptors(), descriptors_);
    RecordProperty("faults", static_cast<int>(faults_));
    RecordProperty("faults_reported", static_cast<int>(reported_));
    MachineTest::TearDown();
  }

  void SweepCalls(Fault::Kind kind) {
    const std::vector<const char *> calls = Attempt({}).calls;
    for (const char *call : calls) {
      if (std::get<Step>(GetParam()).role != Step::kUses || !IsRoutine(call)) {
        SweepFrom({kind, call, 1});
      }
    }
    EXPECT_GT(reported_, 0U);
  }

  // Ends at the first fault that the step no longer reaches.
  void SweepFrom(Fault fault) {
    while (!HasFailure() && Attempt(fault).fired) {
      fault.nth = Next(fault);
    }
  }

  uint64_t faults_ = 0, reported_ = 0;

 private:
  struct Outcome {
    bool fired;
    std::vector<const char *> calls;  // The entry points that were called while it was armed.
  };

  static std::map<const char *, uint64_t> CallCounts() {
    std::map<const char *, uint64_t> counts;
    for (const char *const *call = shim_driver_calls; *call; ++call) {
      counts[*call] = tl_emulator_call_count(*call);
    }
    return counts;
  }

  static void ExpectRecovery(Trial &trial, const Fault &fault) {
    if (!trial.device) {
      return;
    }
    trial.Perform(UseAgain);
    EXPECT_STATUS(tl_device_check(trial.device),
                  fault.kind == Fault::kLostDevice ? TL_DEVICE_LOST : TL_OK);
  }

  Outcome Attempt(const Fault &fault) {
    SCOPED_TRACE(fault.Describe());
    const auto &[step, mode] = GetParam();
    Trial trial(mode, fault);
    if (step.role != Step::kOpens) {
      trial.Open();
    }
    const auto before = fault.kind == Fault::kNone ? CallCounts() : decltype(CallCounts())();
    fault.Arm();
    trial.Perform(step.run);
    reported_ += trial.errors() > 0;
    // Otherwise the fault is still armed, for the close.
    if (trial.Recovered()) {
      ExpectRecovery(trial, fault);
    }
    trial.Close();
    fault.Disarm();
    Outcome outcome = {fault.Fired(), {}};
    faults_ += outcome.fired;
    for (const auto &[call, count] : before) {
      if (tl_emulator_call_count(call) > count) {
        outcome.calls.push_back(call);
      }
    }
    Restart();
    return outcome;
  }

  const ptrdiff_t descriptors_ = OpenDescriptors();
};

// ggml#1083
TEST_P(Sweep, EachDriverCallFails) { SweepCalls(Fault::kFailedCall); }

TEST_P(Sweep, TheDeviceIsLostAtEachCall) { SweepCalls(Fault::kLostDevice); }

// ggml#1083
TEST_P(Sweep, EachHostAllocationFails) {
  SweepFrom({Fault::kFailedAllocation, nullptr, 1});
  EXPECT_GT(reported_, 0U);
}

std::vector<Sweep::ParamType> StepsAndModes() {
  const std::vector<Mode> modes = {
      {false, false, true}, {false, true, false}, {false, false, false}, {false, true, true}};
  std::vector<Sweep::ParamType> all;
  for (const Step &step : Steps()) {
    for (size_t i = 0; i < (step.one_mode ? 1 : modes.size()); ++i) {
      all.emplace_back(step, modes[i]);
    }
  }
  return all;
}

std::string Name(const testing::TestParamInfo<Sweep::ParamType> &info) {
  const auto &[step, mode] = info.param;
  return testing::PrintToString(mode) + "_" + step.name;
}

INSTANTIATE_TEST_SUITE_P(, Sweep, testing::ValuesIn(StepsAndModes()), Name);

}  // namespace
}  // namespace tl::test
