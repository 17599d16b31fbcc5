// The Hopper kernel's epilogue. A consumer sends its results through shared memory in chunks of 64
// x 64, which lie there as they do in C whichever side B is on.
//
// For each 8 lines j of the N side, lane l of warp w holds acc[4j] and acc[4j + 1] at line 16w + l
// / 4 of the M side and lines 8j + 2(l % 4) and the next, and acc[4j + 2] and acc[4j + 3] eight
// lines on.
#ifndef KERNELS_HOPPER_EPILOGUE_CUH_
#define KERNELS_HOPPER_EPILOGUE_CUH_

#include "kernels/common/epilogue.cuh"
#include "kernels/hopper/split_k.cuh"

namespace hopper {

// The lines of the M side that a tile has. Concatenated gates and ups count once, since they are
// the two slices of the same consumer.
TL_INLINE uint32_t m_side_lines(const Block &block, const tl_hopper_tile &tile) {
  return block.plan.swapped ? tl_gemm_gate_column(tile.flags, tile.n) : tile.m;
}

TL_INLINE uint32_t n_side_lines(const Block &block, const tl_hopper_tile &tile) {
  return block.plan.swapped ? tile.m : tile.n;
}

// Asks for what the epilogue will read, so that it arrives during the mainloop.
TL_INLINE void prefetch_epilogue(const Block &block, const tl_hopper_tile &tile, uint32_t flags) {
  if ((flags & (TL_HOPPER_ROUNDED | TL_GEMM_BIAS)) == TL_HOPPER_ROUNDED) {
    return;
  }
  const uint32_t thread = threadIdx.x;
  if (flags & TL_GEMM_BIAS && thread * 8 < (flags & TL_GEMM_BIAS_PER_ROW ? tile.m : tile.n)) {
    prefetch_to_l1(tl_gemm_bias_at(tile.bias, flags, thread * 8, thread * 8));
  }
  if (tile.beta != 0 && thread < tile.m) {
    const uint32_t bytes = tile.n * (flags & TL_GEMM_F32_OUTPUT ? 4 : 2);
#pragma unroll 1
    for (uint32_t byte = 0; byte < bytes; byte += 128) {
      prefetch_to_l2(tile.c + thread * tile.c_pitch + byte);
    }
  }
  __syncwarp();
}

// With `kMayHold`, plain results can wait in registers, rounded, and be stored during the next
// tile.
template <class Input, int kAccumulators, int kSlices, bool kMayHold>
class Epilogue {
 public:
  TL_INLINE Epilogue(const Block &block, uint32_t consumer) : block_(block), consumer_(consumer) {
    const uint32_t warp = thread() / 32, line = thread() % 8, low = thread() / 8 % 2,
                   high = thread() / 16 % 2;
    own_row_ = block.plan.swapped ? (high * 8 + line) * kLine + ((2 * warp + low) ^ line) * 16
                                  : (warp * 16 + low * 8 + line) * kLine + (high ^ line) * 16;
    leads_ = uniform(warp == 0);
  }

  // The accumulators hold `lines` of the M side, and `range` of the N side. It spoils them.
  TL_INLINE void store(float (&acc)[kAccumulators], uint32_t slot, uint32_t flags, uint32_t lines,
                       Range range) {
    const tl_hopper_tile &tile = block_.slot(slot);
    const bool plain =
        (flags & (TL_HOPPER_ROUNDED | TL_GEMM_FUSED)) == TL_HOPPER_ROUNDED && tile.alpha == 1;
    if (kMayHold && plain && block_.plan.holds) {
      const Chunk first = chunk_at(0, lines, range);
      if (first.exists()) {
        staged_ = stage(Rounded{acc}, first);
      }
#pragma unroll
      for (uint32_t i = 0; i < kHeldWords; i++) {
        held_[i] = Rounded{acc + kValues}[i];
      }
      held_slot_ = slot;
      held_left_ = kChunks;
      return;
    }
    if (plain) {
#pragma unroll
      for (uint32_t i = 0; i < kChunks; i++) {
        const Chunk chunk = chunk_at(i, lines, range);
        if (chunk.exists()) {
          send(stage(Rounded{acc + i * kValues}, chunk), tile, chunk);
        }
      }
      forget_held();
      return;
    }
    // One copy of this code serves every chunk: they move to the front in turn.
    const uint32_t chunks = flags & TL_GEMM_CONCATENATED ? kChunks / 2 : kChunks;
#pragma unroll 1
    for (uint32_t i = 0; i < chunks; i++) {
      const Chunk chunk = chunk_at(i, lines, range);
      if (chunk.exists()) {
        scale(acc, tile.alpha);
        if (flags & (TL_HOPPER_ROUNDED | TL_GEMM_GATED)) {
          fuse(acc, tile, flags, chunk);
        }
        if (flags & TL_HOPPER_ROUNDED) {
          send(stage(Rounded{acc}, chunk), tile, chunk);
        } else {
          store_unrounded(acc, tile, flags, chunk);
        }
      }
#pragma unroll
      for (uint32_t j = kValues; j < kAccumulators; j++) {
        acc[j - kValues] = acc[j];
      }
    }
    forget_held();
  }

  TL_INLINE bool holds() const { return kMayHold && held_left_; }

  // Sends the chunk that is staged, and stages the next. After the last, it retires their tile.
  TL_INLINE void store_held() {
    const tl_hopper_tile &tile = block_.slot(held_slot_);
    const uint32_t lines = uniform(m_side_lines(block_, tile));
    const Range range = {0, uniform(n_side_lines(block_, tile))};
    const Chunk chunk = chunk_at(kChunks - held_left_, lines, range);
    if (chunk.exists()) {
      send(staged_, tile, chunk);
    }
    if (--held_left_ == 0) {
      block_.retire(held_slot_);
      return;
    }
    const Chunk next = chunk_at(kChunks - held_left_, lines, range);
    if (next.exists()) {
      staged_ = stage(held_, next);
    }
#pragma unroll
    for (uint32_t i = kValues / 2; i < kHeldWords; i++) {
      held_[i - kValues / 2] = held_[i];
    }
  }

  TL_INLINE void finish() const { wait_for_box_reads<0>(); }

 private:
  static constexpr uint32_t kValues = kSlice / 2;  // Of a chunk, in each thread.
  static constexpr uint32_t kChunks = kAccumulators / kValues, kChunksEach = kChunks / kSlices;
  static constexpr uint32_t kHeldWords = (kAccumulators - kValues) / 2;

  // Its first line on each side of the tile, and how many it has.
  struct Chunk {
    uint32_t m_first, n_first;
    int m_lines, n_lines;
    TL_INLINE bool exists() const { return m_lines > 0 && n_lines > 0; }
  };

  // The same in rows and columns.
  struct Window {
    uint32_t row, column, rows, columns;
  };

  // Values as words of two.
  struct Rounded {
    const float *values;
    TL_INLINE uint32_t operator[](uint32_t i) const {
      return Input::narrow(values[2 * i], values[2 * i + 1]);
    }
  };

  // So that the code before this point can have their registers.
  TL_INLINE void forget_held() {
#pragma unroll
    for (uint32_t &word : held_) {
      word = 0;
    }
  }

  TL_INLINE Chunk chunk_at(uint32_t index, uint32_t m_lines, Range range) const {
    const uint32_t m_first = (index / kChunksEach * block_.plan.consumers + consumer_) * kSlice;
    const uint32_t n_first = range.first + index % kChunksEach * kSlice;
    return {m_first, n_first, min(static_cast<int>(m_lines - m_first), int{kSlice}),
            min(static_cast<int>(range.end - n_first), int{kSlice})};
  }

  TL_INLINE Window window_of(Chunk chunk) const {
    const uint32_t m_lines = chunk.m_lines, n_lines = chunk.n_lines;
    return block_.plan.swapped ? Window{chunk.n_first, chunk.m_first, n_lines, m_lines}
                               : Window{chunk.m_first, chunk.n_first, m_lines, n_lines};
  }

  TL_INLINE uint32_t buffer_at(uint32_t index) const {
    const tl_hopper_plan &plan = block_.plan;
    return block_.stages() + plan.staging_offset +
           (consumer_ * plan.buffers + index) * plan.buffer_bytes;
  }

  static TL_INLINE uint32_t thread() { return threadIdx.x % 128; }
  static TL_INLINE uint32_t own_m_line() { return thread() / 32 * 16 + thread() % 32 / 4; }

  // The product and the sum of the bias are never contracted, so that every path gives the same
  // bits.
  static TL_INLINE void scale(float *values, float alpha) {
#pragma unroll
    for (uint32_t i = 0; i < kValues; i++) {
      values[i] = __fmul_rn(values[i], alpha);
    }
  }

  TL_INLINE void add_bias(float *values, uint64_t bias, uint32_t flags, Chunk chunk) const {
    const auto load = [&](uint32_t first, int lines, uint32_t line) {
      const uint32_t index = first + min(line, static_cast<uint32_t>(lines - 1));
      return load_bias<Input>(bias, flags, index, index);
    };
    if (block_.plan.swapped == !(flags & TL_GEMM_BIAS_PER_ROW)) {
      const float own[] = {load(chunk.m_first, chunk.m_lines, own_m_line()),
                           load(chunk.m_first, chunk.m_lines, own_m_line() + 8)};
#pragma unroll
      for (uint32_t i = 0; i < kValues; i++) {
        values[i] = __fadd_rn(values[i], own[i / 2 % 2]);
      }
      return;
    }
    const uint32_t lane = threadIdx.x % 32;
    const float own[] = {load(chunk.n_first, chunk.n_lines, 2 * lane),
                         load(chunk.n_first, chunk.n_lines, 2 * lane + 1)};
#pragma unroll
    for (uint32_t i = 0; i < kValues / 2; i++) {
      const uint32_t at = i / 2 * 4 + i % 2;
      const float added = __shfl_sync(~0U, own[i % 2], i / 2 * 4 + lane % 4);
      values[at] = __fadd_rn(values[at], added);
      values[at + 2] = __fadd_rn(values[at + 2], added);
    }
  }

  template <uint32_t kActivation>
  TL_INLINE void activate_if(float *values, uint32_t flags, int n_lines) const {
    if (tl_gemm_activation(flags) != kActivation) {
      return;
    }
    const bool clamped = kActivation == TL_GEMM_CLAMPED_SILU;
    const float alpha = clamped ? block_.extras().gate_alpha : 0,
                limit = clamped ? block_.extras().gate_limit : 0;
#pragma unroll
    for (uint32_t i = 0; i < kValues; i++) {
      if (i == 8 && n_lines <= 16) {
        break;
      }
      values[i] = tl_gemm_gate(values[i], kActivation << TL_GEMM_ACTIVATION_SHIFT, alpha, limit);
    }
  }

  TL_INLINE void prepare_ups(float *values, uint32_t flags) const {
    if (tl_gemm_activation(flags) == TL_GEMM_CLAMPED_SILU) {
      const float limit = block_.extras().gate_limit;
#pragma unroll
      for (uint32_t i = 0; i < kValues; i++) {
        values[i] = tl_gemm_up(values[i], flags, limit);
      }
    }
  }

  // Applies the bias, the activation and the gate to the first chunk. Of interleaved weights, the
  // lanes with even lines of the M side hold the gates, and get the results.
  TL_INLINE void fuse(float (&acc)[kAccumulators], const tl_hopper_tile &tile, uint32_t flags,
                      Chunk chunk) const {
    if (flags & TL_GEMM_BIAS) {
      add_bias(acc, tile.bias, flags, chunk);
    }
    if (flags & TL_GEMM_INTERLEAVED && own_m_line() % 2) {
      prepare_ups(acc, flags);
    } else {
      activate_if<TL_GEMM_RELU>(acc, flags, chunk.n_lines);
      activate_if<TL_GEMM_GELU>(acc, flags, chunk.n_lines);
      activate_if<TL_GEMM_GELU_TANH>(acc, flags, chunk.n_lines);
      activate_if<TL_GEMM_SILU>(acc, flags, chunk.n_lines);
      activate_if<TL_GEMM_RELU_SQUARED>(acc, flags, chunk.n_lines);
      activate_if<TL_GEMM_CLAMPED_SILU>(acc, flags, chunk.n_lines);
    }
    __syncwarp();
    if (flags & TL_GEMM_INTERLEAVED) {
#pragma unroll
      for (uint32_t i = 0; i < kValues; i++) {
        acc[i] *= __shfl_xor_sync(~0U, acc[i], 4);
      }
    } else if (kSlices == 2 && flags & TL_GEMM_CONCATENATED) {
      float *ups = acc + kAccumulators / 2;
      scale(ups, tile.alpha);
      if (flags & TL_GEMM_BIAS) {
        add_bias(ups, tl_gemm_bias_at(tile.bias, flags, 0, tile.up_distance), flags, chunk);
      }
      prepare_ups(ups, flags);
#pragma unroll
      for (uint32_t i = 0; i < kValues; i++) {
        acc[i] *= ups[i];
      }
    }
  }

  // The buffers take turns, and each turn is one group of stores. The barrier of the turn after
  // covers the threads that read a buffer themselves.
  TL_INLINE uint32_t next_buffer() {
    const uint32_t buffers = block_.plan.buffers;
    if (block_.plan.maps_c && turns_ >= buffers) {
      if (leads_) {
        buffers == 2   ? wait_for_box_reads<1>()
        : buffers == 3 ? wait_for_box_reads<2>()
                       : wait_for_box_reads<3>();
      }
      sync_warpgroup(consumer_);
    }
    const uint32_t buffer = buffer_at(next_);
    next_ = next_ + 1 == buffers ? 0 : next_ + 1;
    turns_++;
    return buffer;
  }

  template <bool kSwapped, class Words>
  TL_INLINE void stage_as(const Words &all, uint32_t buffer, int n_lines) const {
#pragma unroll
    for (int part = 0; part < 4; part++) {
      if (part > 0 && kSwapped && part * 16 >= n_lines) {
        break;
      }
      const uint32_t words[] = {all[4 * part], all[4 * part + 1], all[4 * part + 2],
                                all[4 * part + 3]};
      store_matrices(buffer + (kSwapped ? own_row_ + part * 16 * kLine : own_row_ ^ part * 32),
                     words, kSwapped);
    }
  }

  // Puts a chunk of 16-bit results in the next buffer, and gives that.
  template <class Words>
  TL_INLINE uint32_t stage(const Words &words, Chunk chunk) {
    const uint32_t buffer = next_buffer();
    block_.plan.swapped ? stage_as<true>(words, buffer, chunk.n_lines)
                        : stage_as<false>(words, buffer, chunk.n_lines);
    return buffer;
  }

  // From its buffer to C. TMA stores the whole chunks.
  TL_INLINE void send(uint32_t buffer, const tl_hopper_tile &tile, Chunk chunk) const {
    const Window window = window_of(chunk);
    if (block_.plan.maps_c && window.rows == kSlice && window.columns == kSlice) {
      fence_async_proxy();
      sync_warpgroup(consumer_);
      if (leads_ && elected()) {
        store_box(buffer, {block_.map(tile.maps, TL_HOPPER_MAP_C), tile.column + window.column,
                           tile.a.first + window.row, tile.c_entry});
      }
    } else {
      const uint32_t row = thread() / 8, piece = thread() % 8;
      const uint32_t from = buffer + row * kLine + (piece ^ row % 8) * 16;
      const uint64_t pitch = tile.c_pitch;
      const uint64_t to = tile.c + (window.row + row) * pitch + (window.column + piece * 8) * 2;
      sync_warpgroup(consumer_);
#pragma unroll
      for (uint32_t more = 0; more < kSlice; more += 16) {
        if (more == 16 && window.rows <= 16) {
          break;
        }
        if (row + more < window.rows && piece * 8 < window.columns) {
          store_global(to + more * pitch, shared_at<uint4>(from + more * kLine));
        }
      }
    }
    __syncwarp();
    commit_box_stores();
  }

  // Where an f32 value of a chunk lies in the staging. The swizzle spreads the writes over the
  // banks.
  static TL_INLINE uint32_t unrounded_offset(uint32_t row, uint32_t column) {
    return row * 2 * kLine + (column * 4 ^ row % 8 * 16);
  }

  // Every other case: f32 output, beta, interleaved weights, or a C that is not aligned.
  TL_INLINE void store_unrounded(const float *values, const tl_hopper_tile &tile, uint32_t flags,
                                 Chunk chunk) const {
    const bool swapped = block_.plan.swapped;
    const uint32_t shift = flags & TL_GEMM_INTERLEAVED ? 1 : 0, base = buffer_at(0);
    wait_for_box_reads<0>();
    sync_warpgroup(consumer_);
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      const uint32_t m_line = own_m_line() + i / 2 * 8, n_line = thread() % 4 * 2 + i % 2;
      const uint32_t first =
          swapped ? unrounded_offset(n_line, m_line >> shift) : unrounded_offset(m_line, n_line);
#pragma unroll
      for (int unit = 0; unit < 8; unit++) {
        if (unit * 8 < chunk.n_lines && !(m_line & shift)) {
          shared_at<float>(base + (swapped ? first + unit * 16 * kLine : first ^ unit * 32)) =
              values[unit * 4 + i];
        }
      }
    }
    sync_warpgroup(consumer_);
    const Window window = window_of(chunk);
    const uint32_t left = window.column >> shift, column = thread() % 16 * 4;
    tl_gemm_tile part = {};
    part.c = tile.c + window.row * tile.c_pitch + left * (flags & TL_GEMM_F32_OUTPUT ? 4 : 2);
    part.c_pitch = tile.c_pitch;
    part.m = window.rows;
    part.n = window.columns >> shift;
    part.beta = tile.beta;
    part.flags = flags & TL_GEMM_GATED ? flags & ~TL_GEMM_FUSED : flags;
    part.bias = tl_gemm_bias_at(tile.bias, flags, window.row, left);
    store_columns<Input, kAccumulators / 64>(part, column, thread() / 16, 8, [=](uint32_t row) {
      return shared_at<float4>(base + unrounded_offset(row, column));
    });
    __syncwarp();
    sync_warpgroup(consumer_);
  }

  const Block &block_;
  uint32_t consumer_, next_ = 0, turns_ = 0;
  uint32_t own_row_;  // The row of 16 bytes that this lane gives to stmatrix, in a buffer.
  bool leads_;        // This warp has the thread that stores through TMA.

  // Of a tile that is held: the buffer of the chunk that is staged, and the chunks after it.
  uint32_t staged_ = 0, held_[kHeldWords] = {};
  uint32_t held_slot_ = 0, held_left_ = 0;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_EPILOGUE_CUH_
