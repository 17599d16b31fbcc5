// The tiled family for f32 that may be rounded: tensor cores through mma.sync on TF32.
#include "kernels/tiled/mma.cuh"

// Loads a warp's 16x8 fragments from a panel, and rounds them. The quarters of A's fragment go
// along m first, and those of B's along k first.
template <class Panel, bool kIsA>
class Tf32Fragments {
 public:
  static constexpr int kDepth = 8;

  // ldmatrix serves rows that run along k: to it, four f32 are a row of eight 16-bit elements.
  TL_INLINE Tf32Fragments(uint32_t position, uint32_t k, uint32_t lane)
      : first_(Panel::kAlongK ? offset(position + lane % 8, k) + quarter(lane / 8)
                              : offset(position + lane / 4, k + lane % 4)) {}

  TL_INLINE void load(uint32_t panel, int position, int k, uint32_t (&out)[4]) const {
    const uint32_t first = panel + first_ + offset(position, k);
    if constexpr (Panel::kAlongK) {
      load_matrices<false>(first, out);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      out[i] = Tf32::round(Panel::kAlongK ? out[i] : shared_at<uint32_t>(first + quarter(i)));
    }
  }

 private:
  static TL_INLINE uint32_t offset(uint32_t position, uint32_t k) {
    return Panel::kAlongK ? position * Panel::kPitch + k * 4 : k * Panel::kPitch + position * 4;
  }

  static TL_INLINE uint32_t quarter(uint32_t i) {
    return kIsA ? offset(i % 2 * 8, i / 2 * 4) : offset(i / 2 * 8, i % 2 * 4);
  }

  uint32_t first_;
};

template <class Shape, class PanelA, class PanelB>
using Tf32Math = FragmentMath<Shape, Tf32Fragments<PanelA, true>, Tf32Fragments<PanelB, false>>;

#define KERNEL(...) TL_GEMM_KERNEL(tl_gemm_tf32, Tf32, Tf32Math, __VA_ARGS__)
TL_TF32_SHAPES(KERNEL)
