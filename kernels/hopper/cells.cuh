// A consumer's walk over the cells of a tile whose B is packed. It steps to the next cell while its
// wgmmas on this one run, so that the step delays nothing.
#ifndef KERNELS_HOPPER_CELLS_CUH_
#define KERNELS_HOPPER_CELLS_CUH_

#include "kernels/hopper/mainloop.cuh"

namespace hopper {

// With `kFp8`, A is FP8 too, and a cell is one of its k-tiles and not two.
template <bool kFp8>
class Cells {
 public:
  TL_INLINE Cells(const Block &block, Stages &stages, uint32_t consumer, uint32_t k_tiles)
      : plan_(block.plan),
        form_(block.extras().packed),
        stages_(stages),
        consumer_(consumer),
        left_(k_tiles) {
    enter_stage();
  }

  // Of the consumer's first slice, in shared memory. With `kFp8`, the codes are given as the low
  // word of a descriptor.
  TL_INLINE uint32_t scales() const { return scales_; }
  TL_INLINE uint32_t codes() const { return codes_; }

  // The low word of A's descriptor.
  TL_INLINE uint32_t n_side() const { return n_side_; }

  TL_INLINE bool starts_stage() const { return left_in_stage_ == plan_.depth; }

  // The cell may not have arrived, as at first. Memory then sets the pace, so the caller lets its
  // wgmmas end and releases their stage before it waits.
  TL_INLINE bool is_late() const { return late_; }
  TL_INLINE void await() {
    stages_.open();
    late_ = false;
  }

  // After the last cell it stays there, and gives false. The caller releases the stage that it
  // leaves, before it steps again.
  TL_INLINE bool step() {
    left_ -= kKTiles;
    left_in_stage_ -= kKTiles;
    if (left_in_stage_ && left_) {
      enter(scales_ + form_.cell_bytes, n_side_ + plan_.n_step / 16 * kKTiles);
    } else {
      stages_.close();
      if (left_) {
        late_ = !stages_.has_arrived();
        enter_stage();
      }
    }
    return left_;
  }

 private:
  static constexpr uint32_t kKTiles = kFp8 ? 1 : 2;

  TL_INLINE void enter(uint32_t start, uint32_t n_side) {
    scales_ = start;
    codes_ = kFp8 ? fp8_descriptor(start + form_.scale_bytes) : start + form_.scale_bytes;
    n_side_ = n_side;
  }

  TL_INLINE void enter_stage() {
    const uint32_t stage = stages_.next();
    left_in_stage_ = plan_.depth;
    enter(stage + plan_.m_offset + consumer_ * plan_.slice_bytes,
          descriptor_address(stage) + descriptor_at<false>(0));
  }

  const tl_hopper_plan &plan_;
  const tl_packed_form &form_;
  Stages &stages_;
  uint32_t consumer_;
  uint32_t left_, left_in_stage_;  // Both count k-tiles.
  uint32_t scales_, codes_, n_side_;
  bool late_ = true;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_CELLS_CUH_
