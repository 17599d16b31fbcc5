// What every family of kernels must do alike: bias, activations, TF32 and batch invariance.
#include <cmath>

#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

constexpr tl_type kTypes[] = {TL_F32, TL_F16, TL_BF16};

class Families : public DeviceTest {
 protected:
  // Runs `check` with each family that the device has forced in turn.
  template <typename Check>
  void ForEachFamily(Check check) {
    for (const tl_kernel_family family : {TL_KERNELS_AUTO, TL_KERNELS_TILED, TL_KERNELS_PORTABLE}) {
      tl_device_options forced = options;
      forced.kernels = family;
      tl_device *probe = nullptr;
      if (tl_device_open(&forced, &probe) == TL_UNSUPPORTED && family == TL_KERNELS_TILED) {
        continue;
      }
      tl_device_close(probe);
      SCOPED_TRACE(testing::Message() << "family " << family);
      options.kernels = family;
      Reopen();
      check();
    }
  }

  // Gives the result of the first problem, which has `references[0]`.
  Bytes RunTogether(const std::vector<Reference> &references) {
    List list = NewList();
    std::vector<Buffer> results;
    for (const Reference &reference : references) {
      Buffer a = Alloc(q1, reference.a().size()), b = Alloc(q1, reference.b().size());
      Buffer &c = results.emplace_back(Alloc(q1, reference.c().size()));
      Submit(q1,
             NewList().Upload(a, reference.a()).Upload(b, reference.b()).Upload(c, reference.c()));
      list.Matmul(reference.Bind(a, b, c));
    }
    Submit(q1, list);
    return Read(results[0]);
  }
};
TL_INSTANTIATE(Families, kWithPools | kAsync);

double Activate(int activation, double x) {
  const double results[] = {
      x, std::fmax(x, 0), x * std::erfc(-x / std::sqrt(2)) / 2,
      x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,
      x / (1 + std::exp(-x))};
  return results[activation];
}

TEST_P(Families, AddTheBiasAndThenActivate) {
  constexpr uint64_t kM = 35, kN = 68, kK = 8, kCount = kM * kN, kVariants = 20;
  const auto bias_of = [](uint64_t column) { return static_cast<float>(column) / 4 - 9; };
  ForEachFamily([&] {
    for (const tl_type type : kTypes) {
      Bytes narrow, wide;
      for (uint64_t column = 0; column < kN; ++column) {
        const Bytes one = Repeated(type, 1, bias_of(column)), other = FromFloats({bias_of(column)});
        narrow.insert(narrow.end(), one.begin(), one.end());
        wide.insert(wide.end(), other.begin(), other.end());
      }
      Buffer a = BufferOf(Repeated(type, kM * kK, 0.5F)), b = BufferOf(Repeated(type, kK * kN, 1));
      Buffer narrow_bias = BufferOf(narrow), wide_bias = BufferOf(wide);
      Buffer c = BufferOf(Repeated(TL_F32, kVariants * kCount, 3));
      List list = NewList();
      for (uint64_t variant = 0; variant < kVariants; ++variant) {
        tl_matmul matmul = tl_matmul_make(type, kM, kN, kK, a, b, c);
        matmul.alpha = 0.5F;
        matmul.beta = -0.5F;
        matmul.c = {
            c, variant * kCount * 4, 0, 0, TL_F32, variant & 1 ? TL_TRANSPOSED : TL_ROW_MAJOR};
        matmul.bias =
            variant & 2 ? tl_bias{wide_bias, 0, TL_F32, 0} : tl_bias{narrow_bias, 0, type, 0};
        matmul.activation = static_cast<tl_activation>(variant / 4);
        list.Matmul(matmul);
      }
      Submit(q1, list);
      const std::vector<float> results = ToFloats(Read(c));
      for (uint64_t i = 0; i < results.size(); ++i) {
        const uint64_t variant = i / kCount, column = variant & 1 ? i % kCount / kM : i % kN;
        ASSERT_NEAR(results[i], Activate(static_cast<int>(variant / 4), 0.5 + bias_of(column)),
                    4e-6)
            << "type " << type << ", variant " << variant << ", column " << column;
      }
    }
  });
}

TEST_P(Families, GiveRightResultsForRandomAndForDeepMatmuls) {
  ForEachFamily([&] {
    for (const tl_type type : kTypes) {
      std::vector<Problem> problems = {Problem(type, 3, 5, 9001).Transpose(random.Below(8))};
      for (int i = 0; i < (mode().gpu ? 20 : 2); ++i) {
        problems.push_back(RandomProblem(random, type, mode().gpu ? 300 : 40));
      }
      for (const Problem &problem : problems) {
        const Reference reference(problem, random);
        EXPECT_TRUE(reference.Check(RunTogether({reference})));
      }
    }
  });
}

TEST_P(Families, WithBatchInvarianceGiveTheSameBitsInAnyCompany) {
  options.flags |= TL_DEVICE_BATCH_INVARIANT;
  ForEachFamily([&] {
    for (const tl_type type : kTypes) {
      Problem problem = Problem(type, 8, 24, 1032).Transpose(2);
      problem.output = TL_F32;
      const Reference reference(problem, random);
      const uint64_t side = mode().gpu ? 2048 : 72;
      const Reference company(Problem(type, side, side, side / 8 + 7).Transpose(2), random);
      const Bytes alone = RunTogether({reference});
      EXPECT_TRUE(reference.Check(alone));
      EXPECT_BYTES(RunTogether({reference, company}), alone);
    }
  });
}

TEST_P(Families, RoundToTheNearestTf32OnlyWhereAllowed) {
  // Otherwise so small a matmul may stay in full precision.
  options.flags |= TL_DEVICE_BATCH_INVARIANT;
  ForEachFamily([&] {
    const float input = 1 + 0x3p-12F, rounded = 1 + 0x1p-10F;
    Buffer a = BufferOf(FromFloats({input})), b = BufferOf(FromFloats({1})), c = Alloc(q1, 8);
    const tl_matmul exact = tl_matmul_make(TL_F32, 1, 1, 1, a, b, c);
    tl_matmul allowed = exact;
    allowed.c.offset = 4;
    allowed.flags = TL_MATMUL_ALLOW_TF32;
    Submit(q1, NewList().Matmul(exact).Matmul(allowed));
    const std::vector<float> results = ToFloats(Read(c));
    EXPECT_EQ(results[0], input);
    EXPECT_TRUE(results[1] == rounded ||
                (results[1] == input && options.kernels != TL_KERNELS_TILED))
        << results[1];
  });
}

using OldDevices = MachineTest;

TEST_F(OldDevices, OpenWithThePortableKernelsAndRefuseTheOthers) {
  for (const tl_emulator_profile profile : {TL_EMULATOR_MAXWELL, TL_EMULATOR_WSL}) {
    machine.profile = profile;
    Restart();
    auto options = Sized<tl_device_options>();
    options.driver = TL_DRIVER_EMULATOR;
    options.kernels = TL_KERNELS_TILED;
    tl_device *device = nullptr;
    EXPECT_ERROR(tl_device_open(&options, &device), TL_UNSUPPORTED, "tiled");
    options.kernels = TL_KERNELS_PORTABLE;
    ASSERT_OK(tl_device_open(&options, &device));
    tl_device_close(device);
  }
}

}  // namespace
}  // namespace tl::test
