// Panels: one operand's part of a pipeline stage, and its way from global to shared memory.
#ifndef KERNELS_PANEL_CUH_
#define KERNELS_PANEL_CUH_

#include <type_traits>

#include "kernels/ptx.cuh"

// A panel has rows of 16-byte chunks. `kExtent` is its share of m or n, and `kAlongK` says that its
// rows run along k.
template <class Shape, int kExtent, bool kAlongK_>
struct Panel {
  static constexpr bool kAlongK = kAlongK_;
  static constexpr int kElementBytes = Shape::Input::kBytes;
  static constexpr int kRows = kAlongK ? kExtent : Shape::kK;
  static constexpr int kRowBytes = (kAlongK ? Shape::kK : kExtent) * kElementBytes;
  static constexpr bool kSwizzled = kElementBytes == 2;
  static constexpr int kPitch = kRowBytes + (kSwizzled ? 0 : 16);

  // Either way, the same chunk of eight consecutive rows falls in eight different groups of banks.
  static TL_INLINE uint32_t offset(uint32_t row, uint32_t chunk) {
    static_assert(kRowBytes >= 64);
    const uint32_t swizzle = !kSwizzled ? 0 : kRowBytes == 64 ? row / 2 % 4 : row % 8;
    return row * kPitch + (chunk ^ swizzle) * 16;
  }
};

// Copies an operand's panels in order of k. A thread keeps to one chunk of every kRowStep-th row.
// Whatever lies outside the operand is never read, and becomes zero.
template <class Shape, class Panel>
class PanelCopier {
 public:
  TL_INLINE PanelCopier(uint64_t address, uint64_t pitch, uint32_t alignment, uint32_t extent,
                        uint32_t k)
      : pass_bytes_(pitch * kRowStep),
        alignment_(alignment),
        whole_chunks_(alignment == 16 && (Panel::kAlongK ? k : extent) % kChunkElements == 0) {
    const uint32_t row = threadIdx.x / kChunks;
    const uint32_t chunk = threadIdx.x % kChunks;
    source_ = address + row * pitch + chunk * 16;
    target_ = Panel::offset(row, chunk);
    rows_left_ = (Panel::kAlongK ? extent : k) - row;
    columns_left_ = (Panel::kAlongK ? k : extent) - chunk * kChunkElements;
  }

  // The common case, and the same for a whole block: chunks are aligned, and no row ends inside
  // one.
  TL_INLINE bool has_whole_chunks() const { return whole_chunks_; }

  TL_INLINE void copy_whole_chunks(uint32_t panel) const {
    copy_pieces<16>(panel + target_, columns_left_ > 0 ? 16 : 0);
  }

  TL_INLINE void copy(uint32_t panel) const {
    // Each piece is aligned, and wholly inside or wholly outside the row.
    const uint32_t bytes = max(0, min(columns_left_, kChunkElements)) * Panel::kElementBytes;
    const uint32_t sizes = bytes | alignment_;
    const uint32_t target = panel + target_;
    if (sizes % 16 == 0) {
      copy_pieces<16>(target, bytes);
    } else if (sizes % 8 == 0) {
      copy_pieces<8>(target, bytes);
    } else if (Panel::kElementBytes == 4 || sizes % 4 == 0) {
      copy_pieces<4>(target, bytes);
    } else {
      copy_halfwords(target, bytes);
    }
  }

  TL_INLINE void advance() {
    if constexpr (Panel::kAlongK) {
      source_ += Panel::kRowBytes;
      columns_left_ -= Shape::kK;
    } else {
      source_ += kPasses * pass_bytes_;
      rows_left_ -= Shape::kK;
    }
  }

 private:
  static constexpr int kChunks = Panel::kRowBytes / 16;
  static constexpr int kChunkElements = 16 / Panel::kElementBytes;
  static constexpr int kRowStep = Shape::kThreads / kChunks;
  static constexpr int kPasses = Panel::kRows / kRowStep;
  static constexpr int kPassOffset = kRowStep * Panel::kPitch;
  static_assert(kPasses * kRowStep == Panel::kRows);
  static_assert(!Panel::kSwizzled || kRowStep % 8 == 0, "a thread's rows must share one swizzle");

  template <int kPiece>
  TL_INLINE void copy_pieces(uint32_t target, uint32_t bytes) const {
    uint64_t source = source_;
#pragma unroll(kPiece == 16 ? kPasses : 1)
    for (int pass = 0; pass < kPasses; pass++, source += pass_bytes_) {
#pragma unroll
      for (uint32_t at = 0; at < 16; at += kPiece) {
        copy_async<kPiece>(target + pass * kPassOffset + at, source + at,
                           at < bytes && pass * kRowStep < rows_left_);
      }
    }
  }

  // cp.async moves at least four bytes, so these go through registers, two chunks at a time.
  TL_INLINE void copy_halfwords(uint32_t target, uint32_t bytes) const {
    constexpr int kGroup = kPasses < 2 ? 1 : 2;
    uint64_t source = source_;
#pragma unroll 1
    for (int first = 0; first < kPasses; first += kGroup) {
      uint32_t halves[kGroup][8];
#pragma unroll
      for (int i = 0; i < kGroup; i++, source += pass_bytes_) {
        const uint32_t valid = (first + i) * kRowStep < rows_left_ ? bytes : 0;
#pragma unroll
        for (uint32_t j = 0; j < 8; j++) {
          halves[i][j] = 2 * j < valid ? load_global<uint16_t>(source + 2 * j) : 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kGroup; i++) {
        const uint32_t(&h)[8] = halves[i];
        shared_at<uint4>(target + (first + i) * kPassOffset) = {
            h[0] | h[1] << 16, h[2] | h[3] << 16, h[4] | h[5] << 16, h[6] | h[7] << 16};
      }
    }
  }

  uint64_t source_, pass_bytes_;
  uint32_t target_, alignment_;
  bool whole_chunks_;
  int rows_left_, columns_left_;  // From this thread's first chunk to the operand's edges.
};

// The same for an f32 operand whose rows run along k, into panels whose rows do not. It copies
// single elements: a warp takes a sector from each of four rows, and spreads them over all the
// banks.
template <class Shape, class Panel>
class TurningCopier {
 public:
  TL_INLINE TurningCopier(uint64_t address, uint64_t pitch, uint32_t /*alignment*/, uint32_t extent,
                          uint32_t k)
      : pass_bytes_(pitch * kRowStep) {
    const uint32_t row = threadIdx.x / kRun;
    const uint32_t column = threadIdx.x % kRun;
    source_ = address + row * pitch + column * 4;
    target_ = column * Panel::kPitch + row * 4;
    rows_left_ = extent - row;
    columns_left_ = k - column;
  }

  TL_INLINE bool has_whole_chunks() const { return true; }
  TL_INLINE void copy_whole_chunks(uint32_t panel) const { copy(panel); }

  TL_INLINE void copy(uint32_t panel) const {
    uint64_t source = source_;
#pragma unroll
    for (int row = 0; row < Panel::kRowBytes / 4; row += kRowStep, source += pass_bytes_) {
#pragma unroll
      for (int column = 0; column < Shape::kK; column += kRun) {
        copy_async<4>(panel + target_ + column * Panel::kPitch + row * 4, source + column * 4,
                      row < rows_left_ && column < columns_left_);
      }
    }
  }

  TL_INLINE void advance() {
    source_ += Shape::kK * 4;
    columns_left_ -= Shape::kK;
  }

 private:
  static constexpr int kRun = 8;
  static constexpr int kRowStep = Shape::kThreads / kRun;
  static_assert(Panel::kElementBytes == 4 && Panel::kRowBytes / 4 % kRowStep == 0);

  uint64_t source_, pass_bytes_;
  uint32_t target_;
  int rows_left_, columns_left_;
};

template <class Shape, class Panel, bool kOperandAlongK>
using Copier = std::conditional_t<kOperandAlongK == Panel::kAlongK, PanelCopier<Shape, Panel>,
                                  TurningCopier<Shape, Panel>>;

#endif  // KERNELS_PANEL_CUH_
