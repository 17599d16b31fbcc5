// Decoders of packed weights. Each turns half a cell in shared memory into the 16 registers that a
// thread gives to four wgmmas. A register has two weights of one column; the even ones are of the
// thread's first column, and the odd ones of its second. kernels/common/packed.h has the layout.
#ifndef KERNELS_HOPPER_DECODERS_CUH_
#define KERNELS_HOPPER_DECODERS_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/hopper/ptx.cuh"
#include "kernels/hopper/table.h"

namespace hopper {

// Arithmetic on two 16-bit values in a word.
template <class Input>
struct Pair {
  static constexpr bool kBf16 = std::is_same_v<Input, Bf16>;
  using Two = std::conditional_t<kBf16, __nv_bfloat162, __half2>;

  // A nibble in its last bits makes it that much larger.
  static constexpr uint32_t kMagic = kBf16 ? 0x43004300 : 0x64006400;

  static TL_INLINE Two two(uint32_t bits) { return reinterpret_cast<const Two &>(bits); }
  static TL_INLINE uint32_t bits(Two values) { return reinterpret_cast<const uint32_t &>(values); }

  // One half of a word, twice. The instruction that uses it does that for nothing.
  static TL_INLINE Two side(uint32_t word, int high) {
    const Two both = two(word);
    return high ? Two(both.y, both.y) : Two(both.x, both.x);
  }
};

// (word & kMask) | rest, in one instruction.
template <uint32_t kMask>
TL_INLINE uint32_t mask_into(uint32_t word, uint32_t rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "n"(kMask), "r"(rest));
  return word;
}

TL_INLINE uint32_t own_pair() { return threadIdx.x % 128 / 4; }

// A decoder is made for one slice of a tile, from that slice in device memory. It is given a cell's
// scales and its planes, and decodes the first two of those or the `second` two.
//
// This part finds a thread's codes, which are `kWords` of each plane. Unless its place had passed
// through a shuffle, ptxas would read the thread's index for each half.
template <int kWords>
class Decoder {
 protected:
  struct alignas(4 * kWords) Plane {
    uint32_t words[kWords];
  };

  struct Codes {
    Plane planes[2];

    TL_INLINE uint32_t word(int index) const {
      return planes[index / kWords].words[index % kWords];
    }
  };

  TL_INLINE Codes load_codes(uint32_t planes, bool second) const {
    Codes codes;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const uint32_t at = planes + (2 * second + i) * 128 * sizeof(Plane) + in_plane_;
      codes.planes[i] = shared_at<Plane>(at);
    }
    return codes;
  }

  uint32_t in_plane_ = __shfl_sync(~0U, threadIdx.x % 128 * 4 * kWords, threadIdx.x % 32);
  uint32_t pair_ = __shfl_sync(~0U, own_pair(), threadIdx.x % 32);
};

// Unless `kGeneral`, it has groups of 64 or 128, and no zero points.
template <class Input, bool kGeneral>
class Int4 : Decoder<2> {
 public:
  TL_INLINE Int4(const tl_packed_form &form, uint64_t slice) : form_(form) {
    if (kGeneral && form.zero_points && !form.group_shift) {
      set_zeros(load_global<uint8_t>(slice + TL_PACKED_COLUMN_SCALE_BYTES + pair_));
    }
  }

  TL_INLINE void decode(uint32_t cell, uint32_t planes, bool second, uint32_t (&out)[16]) {
    const Codes codes = load_codes(planes, second);
    const uint32_t group = second ? TL_HOPPER_K >> form_.group_shift : 0;
#pragma unroll
    for (int step = 0; step < 4; step++) {
      if (step == 0 ? !kGeneral || form_.group_shift
                    : step == 2 && kGeneral && form_.group_shift == 5) {
        load_group(cell, group + step / 2);
      }
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const auto biased = P::two(mask_into<0x000f000f>(codes.word(step) >> 4 * i, P::kMagic));
        out[step * 4 + i] = P::bits(
            __hmul2_rn(__hsub2_rn(biased, P::side(zeros_, i % 2)), P::side(scales_, i % 2)));
      }
    }
  }

 private:
  using P = Pair<Input>;

  TL_INLINE void set_zeros(uint32_t both) {
    zeros_ = mask_into<0x000f000f>(both * 0x1001, P::kMagic);
  }

  TL_INLINE void load_group(uint32_t cell, uint32_t group) {
    const uint32_t index = group * TL_PACKED_PAIRS + pair_;
    scales_ = shared_at<uint32_t>(cell + index * 4);
    if (kGeneral && form_.zero_points) {
      set_zeros(shared_at<uint8_t>(cell + form_.scale_bytes / 5 * 4 + index));
    }
  }

  const tl_packed_form &form_;
  uint32_t scales_ = P::kBf16 ? 0x3f803f80 : 0x3c003c00;
  uint32_t zeros_ = P::kMagic | TL_PACKED_SYMMETRIC_ZERO * 0x10001;
};

// It decodes to bf16, whose exponents are those of the scales.
template <class Input>
struct Mxfp4 : Decoder<2> {
  TL_INLINE Mxfp4(const tl_packed_form &, uint64_t) {}

  TL_INLINE void decode(uint32_t cell, uint32_t planes, bool second, uint32_t (&out)[16]) const {
    using P = Pair<Bf16>;
    constexpr uint32_t kSigns = 0x80008000, kMagnitudes = 0x01c001c0;
    const auto two_to_126 = P::two(0x7e807e80), two_to_minus_127 = P::two(0x00400040);
    const Codes codes = load_codes(planes, second);
    const uint32_t exponents = shared_at<uint32_t>(cell + pair_ * 8 + second * 4);
#pragma unroll
    for (int step = 0; step < 4; step++) {
      const uint32_t word = codes.word(step);
      const uint32_t scales = P::bits(__hmax2(
          P::two(__byte_perm(exponents, 0, step < 2 ? 0x4140 : 0x4342) << 7), two_to_minus_127));
      const uint32_t tiny[] = {word & (kSigns | kMagnitudes), word << 3 & (kSigns | kMagnitudes),
                               mask_into<kSigns>(word << 2, word << 6 & kMagnitudes),
                               mask_into<kSigns>(word << 1, word >> 3 & kMagnitudes)};
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const uint32_t weights =
            P::bits(__hmul2_rn(__hmul2_rn(P::two(tiny[i]), two_to_126), P::side(scales, i % 2)));
        out[step * 4 + i] = Pair<Input>::kBf16
                                ? weights
                                : Input::narrow(Bf16::widen(weights), Bf16::widen(weights >> 16));
      }
    }
  }
};

// Without `kBlocks`, the scales are applied to the sums.
template <class Input, bool kBlocks>
struct Fp8 : Decoder<4> {
  TL_INLINE Fp8(const tl_packed_form &, uint64_t) {}

  TL_INLINE void decode(uint32_t cell, uint32_t planes, bool second, uint32_t (&out)[16]) const {
    const Codes codes = load_codes(planes, second);
    const float scale = kBlocks ? shared_at<float>(cell) : 1;
#pragma unroll
    for (int i = 0; i < 16; i++) {
      uint16_t two[2];
      asm("mov.b32 {%0, %1}, %2;" : "=h"(two[0]), "=h"(two[1]) : "r"(codes.word(i / 2)));
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(out[i]) : "h"(two[i % 2]));
      const float low = F16::widen(out[i]), high = F16::widen(out[i] >> 16);
      if constexpr (kBlocks) {
        out[i] = Input::narrow(low * scale, high * scale);
      } else if constexpr (Pair<Input>::kBf16) {
        out[i] = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
      }
    }
  }
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_DECODERS_CUH_
