// The arithmetic of the tensor cores through mma.sync, with f32 accumulators.
#ifndef KERNELS_TILED_MMA_CUH_
#define KERNELS_TILED_MMA_CUH_

#include "kernels/tiled/gemm.cuh"

// Loads a warp's 16x16 fragments from a panel, in the register order that mma wants whichever way
// the panel lies. The quarters of A's fragment go along m first, and those of B's along k first.
template <class Panel, bool kIsA>
class Fragments {
 public:
  static constexpr int kDepth = 16;

  TL_INLINE Fragments(uint32_t position, uint32_t k, uint32_t lane) {
    const uint32_t minor = lane / 8 % 2 * 8, major = lane / 16 * 8;
    position += kIsA ? minor : major;
    k += kIsA ? major : minor;
    first_ = Panel::kAlongK ? Panel::offset(position + lane % 8, k / 8)
                            : Panel::offset(k + lane % 8, position / 8);
  }

  // A warp's part starts at a multiple of its size, so a step along a row is an exclusive or, which
  // commutes with the swizzle.
  TL_INLINE void load(uint32_t panel, int position, int k, uint32_t (&out)[4]) const {
    const int rows = Panel::kAlongK ? position : k;
    const int columns = Panel::kAlongK ? k : position;
    load_matrices<!Panel::kAlongK>(panel + (first_ ^ columns * 2) + rows * Panel::kPitch, out);
  }

 private:
  uint32_t first_;
};

template <class Shape, class A, class B>
class FragmentMath {
 public:
  TL_INLINE explicit FragmentMath(const Place &place)
      : a_(place.row, place.slice * Shape::kWarpK, place.lane),
        b_(place.column, place.slice * Shape::kWarpK, place.lane) {}

  // Panels hold zeros past the end of k, and multiplying them costs less than a branch would.
  TL_INLINE void accumulate(uint32_t a_panel, uint32_t b_panel, int /*k_left*/) {
#pragma unroll
    for (int k = 0; k < Shape::kWarpK; k += A::kDepth) {
      uint32_t a[kRows][4], b[kColumns / 2][4];
#pragma unroll
      for (int j = 0; j < kColumns / 2; j++) {
        b_.load(b_panel, j * 16, k, b[j]);
      }
#pragma unroll
      for (int i = 0; i < kRows; i++) {
        a_.load(a_panel, i * 16, k, a[i]);
      }
#pragma unroll
      for (int i = 0; i < kRows; i++) {
#pragma unroll
        for (int step = 0; step < kColumns; step++) {
          const int j = i % 2 ? kColumns - 1 - step : step;
          Shape::Input::mma(acc_[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  TL_INLINE void write_accumulators(const Place &place, float alpha) const {
    const uint32_t first =
        shared_base() + acc_offset<Shape>(place.slice, place.row + place.lane / 4,
                                          place.column + place.lane % 4 * 2);
#pragma unroll
    for (int i = 0; i < kRows; i++) {
#pragma unroll
      for (int j = 0; j < kColumns; j++) {
        const float(&acc)[4] = acc_[i][j];
        shared_at<float2>(first + acc_offset<Shape>(0, i * 16, j * 8)) = {alpha * acc[0],
                                                                          alpha * acc[1]};
        shared_at<float2>(first + acc_offset<Shape>(0, i * 16 + 8, j * 8)) = {alpha * acc[2],
                                                                              alpha * acc[3]};
      }
    }
  }

 private:
  static constexpr int kRows = Shape::kWarpM / 16, kColumns = Shape::kWarpN / 8;
  static_assert(Shape::kWarpM % 16 == 0 && Shape::kWarpN % 16 == 0 &&
                Shape::kWarpK % A::kDepth == 0);

  A a_;
  B b_;
  float acc_[kRows][kColumns][4] = {};
};

template <class Shape, class PanelA, class PanelB>
using MmaMath = FragmentMath<Shape, Fragments<PanelA, true>, Fragments<PanelB, false>>;

#endif  // KERNELS_TILED_MMA_CUH_
