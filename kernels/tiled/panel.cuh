// Panels: one operand's part of a pipeline stage, and its way from global to shared memory.
#ifndef KERNELS_TILED_PANEL_CUH_
#define KERNELS_TILED_PANEL_CUH_

#include <type_traits>

#include "kernels/common/ptx.cuh"
#include "kernels/tiled/shapes.h"

// A panel has rows of 16-byte chunks. `kExtent` is its share of m or n, and `kAlongK` says that its
// rows run along k.
template <class Shape, int kExtent, bool kAlongK_>
struct Panel {
  static constexpr bool kAlongK = kAlongK_;
  static constexpr int kElementBytes = Shape::Input::kBytes;
  static constexpr int kRows = kAlongK ? kExtent : Shape::kK;
  static constexpr int kRowBytes = (kAlongK ? Shape::kK : kExtent) * kElementBytes;
  static constexpr bool kSwizzled = kElementBytes == 2;
  // A TF32 fragment takes eight elements from each of four such rows.
  static constexpr bool kWidePadding = std::is_same_v<typename Shape::Input, Tf32> && !kAlongK;
  static constexpr int kPitch = kRowBytes + (kSwizzled ? 0 : kWidePadding ? 32 : 16);
  static_assert(kRows * kPitch <= TL_PANEL_BYTES(kExtent, Shape::kK, kElementBytes));

  // Either way, the same chunk of eight consecutive rows falls in eight different groups of banks.
  static TL_INLINE uint32_t offset(uint32_t row, uint32_t chunk) {
    static_assert(!kSwizzled || kRowBytes >= 64);
    const uint32_t swizzle = !kSwizzled ? 0 : kRowBytes == 64 ? row / 2 % 4 : row % 8;
    return row * kPitch + (chunk ^ swizzle) * 16;
  }
};

// Copies an operand's panels in order of k. A thread keeps to one chunk of every kRowStep-th row.
// Whatever lies outside the operand becomes zero.
//
// cp.async cannot move 2 bytes, so 16-bit rows that are not aligned to chunks arrive as the aligned
// chunks that cover them, with one more in a spare slot behind the panel, and realign() shifts them
// into place. A thread's rows are a multiple of eight apart, so they all have the same shift.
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
    const int bytes = max(-16, min(columns_left_, 16)) * Panel::kElementBytes;
    if constexpr (Panel::kSwizzled) {
      copy_covering(panel, bytes + source_ % 16);
    } else if (alignment_ == 16) {
      copy_covering(panel, bytes);
    } else if (alignment_ == 8 && (bytes >= 16 || bytes % 8 == 0)) {
      copy_pieces<8>(panel + target_, max(bytes, 0));
    } else {
      copy_pieces<4>(panel + target_, max(bytes, 0));
    }
  }

  // Follows the wait for a panel's copies. All of a row is in one warp.
  TL_INLINE void realign(uint32_t panel) const {
    if (!Panel::kSwizzled || alignment_ == 16) {
      return;
    }
    constexpr int kGroup = kPasses < 2 ? 1 : 2;
    const uint32_t row = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
    const bool last = chunk == kChunks - 1;
    const uint32_t next = panel + (last ? spare_slot() : Panel::offset(row, chunk + 1));
    const uint32_t next_step = last ? kRowStep * 16 : kPassOffset;
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < kPasses; first += kGroup) {
      uint4 settled[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; i++) {
        settled[i] = shifted(shared_at<uint4>(panel + target_ + (first + i) * kPassOffset),
                             shared_at<uint4>(next + (first + i) * next_step), source_ % 16);
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kGroup; i++) {
        shared_at<uint4>(panel + target_ + (first + i) * kPassOffset) = settled[i];
      }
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

  static TL_INLINE uint32_t spare_slot() {
    return Panel::kRows * Panel::kPitch + threadIdx.x / kChunks * 16;
  }

  // `bytes` is how far the row goes on from the start of this thread's aligned chunk.
  TL_INLINE void copy_covering(uint32_t panel, int bytes) const {
    const bool spare = Panel::kSwizzled && alignment_ < 16 && threadIdx.x % kChunks == kChunks - 1;
    const uint32_t own = max(0, min(bytes, 16)), beyond = max(0, min(bytes - 16, 16));
    uint64_t source = source_ & ~uint64_t{15};
#pragma unroll 2
    for (int pass = 0; pass < kPasses; pass++, source += pass_bytes_) {
      const bool inside = pass * kRowStep < rows_left_;
      copy_chunk_start(panel + target_ + pass * kPassOffset, source, inside ? own : 0);
      if (spare) {
        copy_chunk_start(panel + spare_slot() + pass * kRowStep * 16, source + 16,
                         inside ? beyond : 0);
      }
    }
  }

  // The 16 bytes that start `shift` bytes into `low`, which `high` follows.
  static TL_INLINE uint4 shifted(uint4 low, uint4 high, uint32_t shift) {
    uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++) {
      words[i] = shift & 8 ? words[i + 2] : words[i];
    }
#pragma unroll
    for (int i = 0; i < 5; i++) {
      words[i] = shift & 4 ? words[i + 1] : words[i];
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      words[i] = __funnelshift_r(words[i], words[i + 1], shift * 8);
    }
    return {words[0], words[1], words[2], words[3]};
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
  TL_INLINE void realign(uint32_t /*panel*/) const {}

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

#endif  // KERNELS_TILED_PANEL_CUH_
