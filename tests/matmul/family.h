// The fixture for a forced kernel family, on the emulator or on a GPU.
#ifndef TESTS_MATMUL_FAMILY_H_
#define TESTS_MATMUL_FAMILY_H_

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {

constexpr tl_type kTypes[] = {TL_F32, TL_F16, TL_BF16};
constexpr int kRoundsToReplay = 5;

struct Target {
  bool gpu;
  tl_kernel_family family;
};

// Between them, these reach every kernel.
constexpr Target kGeneralTargets[] = {{false, TL_KERNELS_AUTO},     {false, TL_KERNELS_TILED},
                                      {false, TL_KERNELS_PORTABLE}, {true, TL_KERNELS_AUTO},
                                      {true, TL_KERNELS_TILED},     {true, TL_KERNELS_PORTABLE}};

inline void PrintTo(const Target &target, std::ostream *out) {
  const char *const names[] = {"Auto", "Hopper", "FewRows", "Tiled", "Portable"};
  *out << (target.gpu ? "Gpu" : "Emulator") << names[target.family];
}

// Loading the kernels takes longer than a case, so a GPU's devices stay open.
struct OpenGpus : testing::Environment {
  void TearDown() override { devices.clear(); }
  std::map<std::pair<tl_kernel_family, uint64_t>, Device> devices;
};

inline OpenGpus *const open_gpus =
    static_cast<OpenGpus *>(testing::AddGlobalTestEnvironment(new OpenGpus));

// A problem with its operands on the device.
struct Loaded {
  Reference reference;
  Buffer a, b, c, bias;
  tl_matmul Matmul() const { return reference.Bind(a, b, c, bias); }
};

using Group = std::vector<Loaded>;

class Family : public MachineTest, public testing::WithParamInterface<Target> {
 protected:
  // With one queue there is no order to upset, and a slow stream would cost seconds.
  Family() { machine.schedule = TL_EMULATOR_EAGER; }

  void SetUp() override {
    MachineTest::SetUp();
    if (gpu() && !WhyNoGpu().empty()) {
      GTEST_SKIP() << WhyNoGpu();
    }
    auto options = Sized<tl_device_options>();
    options.driver = gpu() ? TL_DRIVER_CUDA : TL_DRIVER_EMULATOR;
    options.kernels = GetParam().family;
    options.flags = flags;
    Device &owner = gpu() ? open_gpus->devices[{options.kernels, flags}] : emulated_;
    const tl_status status = owner ? TL_OK : tl_device_open(&options, owner.out());
    if (gpu() && status == TL_UNSUPPORTED) {
      GTEST_SKIP() << tl_last_error();
    }
    ASSERT_OK(status);
    device = owner;
    queue = MakeQueue(device);
  }

  void TearDown() override {
    queue.reset();
    emulated_.reset();
    MachineTest::TearDown();
  }

  static bool gpu() { return GetParam().gpu; }

  Buffer BufferOf(const Bytes &contents) const {
    Buffer buffer = Alloc(queue, contents.size());
    Submit(queue, List(device).Upload(buffer, contents));
    return buffer;
  }

  Bytes Read(tl_buffer *buffer) const {
    Bytes contents;
    Execute(queue, List(device).Download(contents, buffer));
    return contents;
  }

  Problem WithEpilogue(Problem problem) {
    if (random.OneIn(2)) {
      problem.bias = random.OneIn(2) ? problem.input : TL_F32;
      problem.bias_offset = random.OneIn(2) ? 0 : random.Below(9);
    }
    problem.activation = static_cast<tl_activation>(random.OneIn(2) ? 0 : random.Below(6));
    problem.allow_tf32 = random.OneIn(3);
    return problem;
  }

  // Gives it twice the columns of B.
  Problem WithGate(Problem problem, tl_gating gating) {
    problem.n *= 2;
    problem.beta = 0;
    problem.c.layout = TL_ROW_MAJOR;
    problem.gate = {gating, 1.702F, 1.5F, 0};
    problem.activation = static_cast<tl_activation>(random.Below(7));
    return problem;
  }

  // Uneven groups, some of them empty, which may leave the last rows over.
  Problem WithGroups(Problem problem, size_t count) {
    problem.batch = 1;
    problem.a.layout = problem.c.layout = TL_ROW_MAJOR;
    problem.offsets.resize(count);
    for (size_t i = 0; i < count; ++i) {
      problem.offsets[i] = i && random.OneIn(4) ? problem.offsets[i - 1]
                                                : static_cast<int32_t>(random.Below(problem.m + 1));
    }
    std::sort(problem.offsets.begin(), problem.offsets.end());
    if (random.OneIn(2)) {
      problem.offsets.back() = static_cast<int32_t>(problem.m);
    }
    return problem;
  }

  // Half are aligned, and half of those have the few rows of a decoding step.
  std::vector<Problem> RandomProblems(size_t count, uint64_t largest) {
    std::vector<Problem> problems;
    for (size_t i = 0; i < count; ++i) {
      Problem problem = WithEpilogue(RandomProblem(random, kTypes[i % 3], largest));
      if (i % 4 == 0) {
        problem.m = random.Between(1, std::min<uint64_t>(largest, 64));
        problem.Transpose(random.OneIn(2) ? 0 : 2);
      }
      if (i % 2 == 0) {
        const Placement any = problem.c;
        problem.Align();
        problem.c = random.OneIn(4) ? any : problem.c;
      }
      problems.push_back(problem);
    }
    return problems;
  }

  Group Load(const std::vector<Problem> &problems) {
    Group group;
    for (const Problem &problem : problems) {
      Loaded loaded = {Reference(problem, random), {}, {}, {}, {}};
      loaded.a = BufferOf(loaded.reference.a());
      loaded.b = BufferOf(loaded.reference.b());
      loaded.c = Alloc(queue, loaded.reference.c().size());
      loaded.bias = BufferOf(loaded.reference.bias());
      group.push_back(std::move(loaded));
    }
    return group;
  }

  List Record(const Group &group, size_t first, size_t end) const {
    List list(device);
    for (size_t i = first; i < end; ++i) {
      list.Matmul(group[i].Matmul());
    }
    return list;
  }

  // Restores every C, does the work, and gives every C.
  template <typename Work>
  std::vector<Bytes> ResultsOf(const Group &group, Work work) const {
    std::vector<Bytes> results(group.size());
    List before(device), after(device);
    for (size_t i = 0; i < group.size(); ++i) {
      before.Upload(group[i].c, group[i].reference.c());
      after.Download(results[i], group[i].c);
    }
    Submit(queue, before);
    work();
    Execute(queue, after);
    return results;
  }

  std::vector<Bytes> Results(const Group &group, tl_list *list) const {
    return ResultsOf(group, [&] { Submit(queue, list); });
  }

  std::vector<Bytes> ResultsInListsOf(const Group &group, size_t size) const {
    return ResultsOf(group, [&] {
      for (size_t first = 0; first < group.size(); first += size) {
        Submit(queue, Record(group, first, std::min(first + size, group.size())));
      }
    });
  }

  static void ExpectRight(const Group &group, const std::vector<Bytes> &results) {
    int wrong = 0;
    for (size_t i = 0; i < group.size() && wrong < 4; ++i) {
      const testing::AssertionResult right = group[i].reference.Check(results[i]);
      EXPECT_TRUE(right) << "problem " << i;
      wrong += !right;
    }
  }

  static void ExpectSame(const std::vector<Bytes> &actual, const std::vector<Bytes> &expected) {
    for (size_t i = 0; i < actual.size() && !HasFailure(); ++i) {
      EXPECT_BYTES(actual[i], expected[i]) << "problem " << i;
    }
  }

  void CheckEach(const std::vector<Problem> &problems) {
    const Group group = Load(problems);
    ExpectRight(group, ResultsInListsOf(group, 1));
  }

  // Twice, since a list that comes again is planned again.
  void CheckTogether(const std::vector<Problem> &problems) {
    const Group group = Load(problems);
    const List list = Record(group, 0, group.size());
    const std::vector<Bytes> first = Results(group, list), second = Results(group, list);
    ExpectRight(group, first);
    if (second != first) {
      ExpectRight(group, second);
    }
  }

  uint64_t flags = 0;
  tl_device *device = nullptr;
  Queue queue;

 private:
  Device emulated_;
  ScopedVariable kernels_{"TIDELINE_KERNELS", nullptr};
  ScopedVariable invariant_{"TIDELINE_BATCH_INVARIANT", nullptr};
};

// Whole numbers, which every type holds and multiplies exactly.
template <typename Value>
Bytes Matrix(tl_type type, uint64_t rows, uint64_t columns, Value value) {
  const uint64_t size = ElementBytes(type);
  std::array<uint32_t, 256> encoded = {};
  for (size_t i = 0; i < encoded.size(); ++i) {
    std::memcpy(&encoded[i], Repeated(type, 1, i).data(), size);
  }
  Bytes bytes(rows * columns * size);
  uint8_t *next = bytes.data();
  const uint32_t *const codes = encoded.data();
  for (uint64_t row = 0; row < rows; ++row) {
    for (uint64_t column = 0; column < columns; ++column, next += size) {
      std::memcpy(next, &codes[value(row, column)], size);
    }
  }
  return bytes;
}

}  // namespace tl::test

#endif  // TESTS_MATMUL_FAMILY_H_
