// The tiled family for f32: register tiles of fused multiply-adds, in full precision.
#include "kernels/tiled/gemm.cuh"

// The `kCount` rows of A or columns of B that a thread multiplies, as one of `kLanes` such threads.
template <class Panel, int kLanes, int kCount>
struct Strip {
  // Chosen so that each load is 16 bytes, and neighbouring lanes use different banks.
  static TL_INLINE uint32_t position(uint32_t lane, int i) {
    return Panel::kAlongK ? i * kLanes + lane : (i / 4 * kLanes + lane) * 4 + i % 4;
  }

  static TL_INLINE uint32_t offset(uint32_t position, uint32_t k) {
    return Panel::kAlongK ? position * Panel::kPitch + k * 4 : k * Panel::kPitch + position * 4;
  }

  // Loads four values of k, from the address of this thread's first element.
  static TL_INLINE void load(uint32_t first, float (&values)[4][kCount]) {
#pragma unroll
    for (int load = 0; load < kCount; load++) {
      const int i = Panel::kAlongK ? load : load % (kCount / 4) * 4;
      const int k = Panel::kAlongK ? 0 : load / (kCount / 4);
      const float4 vector = shared_at<float4>(first + offset(position(0, i), k));
      const float parts[4] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
      for (int j = 0; j < 4; j++) {
        values[Panel::kAlongK ? j : k][Panel::kAlongK ? i : i + j] = parts[j];
      }
    }
  }
};

template <class Shape, class PanelA, class PanelB>
class FmaMath {
 public:
  TL_INLINE explicit FmaMath(const Place &place)
      : k_first_(place.slice * Shape::kWarpK),
        a_(A::offset(place.row + A::position(lane_m(place), 0), k_first_)),
        b_(B::offset(place.column + B::position(lane_n(place), 0), k_first_)) {}

  // The loop stays rolled: that keeps it in the instruction cache, and lets it stop where k ends.
  TL_INLINE void accumulate(uint32_t a, uint32_t b, int k_left) {
    const int k_end = min(k_left - k_first_, Shape::kWarpK);
#pragma unroll 1
    for (int k = 0; k < k_end; k += 8) {
      accumulate_four(a + a_ + A::offset(0, k), b + b_ + B::offset(0, k));
      accumulate_four(a + a_ + A::offset(0, k + 4), b + b_ + B::offset(0, k + 4));
    }
  }

  TL_INLINE void write_accumulators(const Place &place, float alpha) const {
    const uint32_t first =
        shared_base() + acc_offset<Shape>(place.slice, place.row + A::position(lane_m(place), 0),
                                          place.column + B::position(lane_n(place), 0));
#pragma unroll
    for (int i = 0; i < kRows; i++) {
#pragma unroll
      for (int j = 0; j < kColumns; j += PanelB::kAlongK ? 1 : 4) {
        const uint32_t at = first + acc_offset<Shape>(0, A::position(0, i), B::position(0, j));
        const float *acc = &acc_[i][j];
        if constexpr (PanelB::kAlongK) {
          shared_at<float>(at) = alpha * acc[0];
        } else {
          shared_at<float4>(at) = {alpha * acc[0], alpha * acc[1], alpha * acc[2], alpha * acc[3]};
        }
      }
    }
  }

 private:
  static constexpr int kLanesM = Shape::kWarpM < 32 ? 2 : Shape::kWarpN < 16 ? 16 : 8;
  static constexpr int kLanesN = 32 / kLanesM;
  static constexpr int kRows = Shape::kWarpM / kLanesM, kColumns = Shape::kWarpN / kLanesN;
  static_assert(kRows % 4 == 0 && kColumns % 4 == 0 && Shape::kWarpK % 8 == 0);
  using A = Strip<PanelA, kLanesM, kRows>;
  using B = Strip<PanelB, kLanesN, kColumns>;

  // Each four lanes form a 2x2 square, which lets shared memory serve two of them with one read.
  static TL_INLINE uint32_t lane_m(const Place &place) {
    return place.lane / (2 * kLanesN) * 2 + place.lane % 2;
  }
  static TL_INLINE uint32_t lane_n(const Place &place) { return place.lane / 2 % kLanesN; }

  TL_INLINE void accumulate_four(uint32_t a_first, uint32_t b_first) {
    float a[4][kRows], b[4][kColumns];
    A::load(a_first, a);
    B::load(b_first, b);
#pragma unroll
    for (int k = 0; k < 4; k++) {
#pragma unroll
      for (int i = 0; i < kRows; i++) {
#pragma unroll
        for (int step = 0; step < kColumns; step++) {
          // Going back and forth lets every instruction reuse an operand of the one before.
          const int j = i % 2 ? kColumns - 1 - step : step;
          acc_[i][j] = fmaf(a[k][i], b[k][j], acc_[i][j]);
        }
      }
    }
  }

  int k_first_;
  uint32_t a_, b_;  // This thread's first element in each panel.
  float acc_[kRows][kColumns] = {};
};

#define KERNEL(...) TL_GEMM_KERNEL(tl_gemm_f32, F32, FmaMath, __VA_ARGS__)
TL_F32_SHAPES(KERNEL)
