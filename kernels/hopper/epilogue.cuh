// The Hopper kernel's epilogue. A consumer sends its results through shared memory in chunks of 64
// x 64, which lie there as they do in C whichever side B is on.
//
// For each 8 lines j of the N side, lane l of warp w holds acc[4j] and acc[4j + 1] at line 16w + l
// / 4 of the M side and lines 8j + 2(l % 4) and the next, and acc[4j + 2] and acc[4j + 3] eight
// lines on.
#ifndef KERNELS_HOPPER_EPILOGUE_CUH_
#define KERNELS_HOPPER_EPILOGUE_CUH_

#include "kernels/hopper/direct.cuh"

namespace hopper {

// The lines of the M side that a tile has. Concatenated gates and ups count once, since they are
// the two slices of the same consumer.
TL_INLINE uint32_t m_side_lines(const Block &block, const tl_hopper_tile &tile) {
  return block.plan.swapped ? tl_gemm_gate_column(tile.flags, tile.n) : tile.m;
}

template <class Input, int kAccumulators, int kSlices>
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
  TL_INLINE void store(float (&acc)[kAccumulators], const tl_hopper_tile &tile, uint32_t flags,
                       uint32_t lines, Range range) const {
    if (block_.plan.swapped && range.end - range.first <= TL_HOPPER_DIRECT_LINES &&
        !(flags & TL_GEMM_GATED)) {
      store_directly<Input, kSlices>(acc, tile, flags, block_.extras(),
                                     consumer_ * kSlice + own_m_line(),
                                     block_.plan.consumers * kSlice, range);
      return;
    }
    begin_tile();
    if ((flags & (TL_HOPPER_ROUNDED | TL_GEMM_FUSED)) == TL_HOPPER_ROUNDED && tile.alpha == 1) {
      store_plain(acc, tile, lines, range);
      return;
    }
    // One copy of this code serves every chunk: they move to the front in turn.
    uint32_t left = chunks_of(lines, range).any;
    left &= flags & TL_GEMM_CONCATENATED ? (1U << kChunksEach) - 1 : ~0U;
#pragma unroll 1
    for (uint32_t i = 0, turn = 0;; i++) {
      const Chunk chunk = chunk_at(i, lines, range);
      if (left & 1) {
        scale(acc, tile.alpha);
        if (flags & (TL_HOPPER_ROUNDED | TL_GEMM_GATED)) {
          fuse(acc, tile, flags, chunk);
        }
        if (flags & TL_HOPPER_ROUNDED) {
          is_whole(chunk) ? store_whole(acc, corner_of(tile), chunk, turn)
                          : store_part(acc, tile, chunk, turn);
          turn++;
        } else {
          store_unrounded(acc, tile, flags, chunk);
        }
      }
      if ((left >>= 1) == 0) {
        break;
      }
#pragma unroll
      for (uint32_t j = kValues; j < kAccumulators; j++) {
        acc[j - kValues] = acc[j];
      }
    }
  }

  TL_INLINE void finish() const { wait_for_box_reads<0>(); }

 private:
  static constexpr uint32_t kValues = kSlice / 2;  // Of a chunk, in each thread.
  static constexpr uint32_t kChunks = kAccumulators / kValues, kChunksEach = kChunks / kSlices;

  // Its first line on each side of the tile, and how many it has.
  struct Chunk {
    uint32_t m_first, n_first;
    int m_lines, n_lines;
  };

  // Masks of a consumer's chunks: those that have lines, and those that TMA can store.
  struct Chunks {
    uint32_t any, whole;
  };

  // The same in rows and columns.
  struct Window {
    uint32_t row, column, rows, columns;
  };

  TL_INLINE Chunk chunk_at(uint32_t index, uint32_t m_lines, Range range) const {
    const uint32_t m_first = (index / kChunksEach * block_.plan.consumers + consumer_) * kSlice;
    const uint32_t n_first = range.first + index % kChunksEach * kSlice;
    return {m_first, n_first, min(static_cast<int>(m_lines - m_first), int{kSlice}),
            min(static_cast<int>(range.end - n_first), int{kSlice})};
  }

  TL_INLINE Chunks chunks_of(uint32_t m_lines, Range range) const {
    const uint32_t n_lines = range.end - range.first;
    const uint32_t any = (1U << (n_lines + kSlice - 1) / kSlice) - 1,
                   whole = block_.plan.maps_c ? (1U << n_lines / kSlice) - 1 : 0;
    Chunks found = {0, 0};
#pragma unroll
    for (uint32_t first = 0; first < kChunks; first += kChunksEach) {
      const int own_lines = chunk_at(first, m_lines, range).m_lines;
      found.any |= own_lines > 0 ? any << first : 0;
      found.whole |= own_lines == kSlice ? whole << first : 0;
    }
    return found;
  }

  static TL_INLINE Window window_of(Chunk chunk, bool swapped) {
    const uint32_t m_lines = chunk.m_lines, n_lines = chunk.n_lines;
    return swapped ? Window{chunk.n_first, chunk.m_first, n_lines, m_lines}
                   : Window{chunk.m_first, chunk.n_first, m_lines, n_lines};
  }

  TL_INLINE uint32_t buffer_at(uint32_t index) const {
    const tl_hopper_plan &plan = block_.plan;
    return block_.stages() + plan.staging_offset + (consumer_ * 2 + index) * plan.buffer_bytes;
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
      activate<kValues>(acc, flags, chunk.n_lines <= 16 ? 8 : kValues, block_.extras());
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

  // Frees both buffers, which the tile before may have used.
  TL_INLINE void begin_tile() const {
    if (!block_.plan.one_tile) {
      wait_for_box_reads<0>();
      sync_warpgroup(consumer_);
    }
  }

  // A tile's chunks use the two buffers in turn, and each turn is one group of stores. This rounds
  // one, and stages it once its buffer is free.
  TL_INLINE uint32_t stage(const float *values, uint32_t turn) const {
    const uint32_t buffer = turn % 2 ? buffer_at(1) : buffer_at(0);
    const bool swapped = block_.plan.swapped;
    if (turn >= 2) {
      wait_for_box_reads<1>();
      sync_warpgroup(consumer_);
    }
#pragma unroll
    for (uint32_t part = 0; part < 4; part++) {
      uint32_t words[4];
#pragma unroll
      for (uint32_t i = 0; i < 4; i++) {
        words[i] = Input::narrow(values[part * 8 + i * 2], values[part * 8 + i * 2 + 1]);
      }
      const bool fits = part * 16 * kLine < block_.plan.buffer_bytes;
      store_matrices(buffer + (swapped ? own_row_ + part * 16 * kLine : own_row_ ^ part * 32),
                     words, !swapped, swapped && fits);
    }
    return buffer;
  }

  TL_INLINE bool is_whole(Chunk chunk) const {
    return block_.plan.maps_c && chunk.m_lines == kSlice && chunk.n_lines == kSlice;
  }

  TL_INLINE Box corner_of(const tl_hopper_tile &tile) const {
    return {block_.map(tile.maps, TL_HOPPER_MAP_C), tile.column, tile.a.first, tile.c_entry};
  }

  TL_INLINE void store_whole(const float *values, Box corner, Chunk chunk, uint32_t turn) const {
    const uint32_t buffer = stage(values, turn);
    const Window window = window_of(chunk, block_.plan.swapped);
    corner.x += window.column;
    corner.y += window.row;
    fence_async_proxy();
    sync_warpgroup(consumer_);
    if (leads_ && elected()) {
      store_box(buffer, corner);
    }
    commit_box_stores();
  }

  // TMA would store a whole box, so the threads do this themselves.
  TL_INLINE void store_part(const float *values, const tl_hopper_tile &tile, Chunk chunk,
                            uint32_t turn) const {
    const Window window = window_of(chunk, block_.plan.swapped);
    const uint32_t row = thread() / 8, piece = thread() % 8;
    const uint64_t pitch = tile.c_pitch;
    const uint64_t to = tile.c + (window.row + row) * pitch + (window.column + piece * 8) * 2;
    const uint32_t from = stage(values, turn) + row * kLine + (piece ^ row % 8) * 16;
    sync_warpgroup(consumer_);
    const uint32_t rows = piece * 8 < window.columns ? window.rows : 0;
    uint4 pieces[kSlice / 16];
#pragma unroll
    for (uint32_t i = 0; i < kSlice / 16; i++) {
      pieces[i] = shared_at<uint4>(from + (16 * i < window.rows ? 16 * i * kLine : 0));
    }
#pragma unroll
    for (uint32_t i = 0; i < kSlice / 16; i++) {
      store_global_if(row + 16 * i < rows, to + i * (16 * pitch), pieces[i]);
    }
    __syncwarp();
    commit_box_stores();
  }

  // With no arithmetic. The tensor cores idle meanwhile, and a jump takes as long as two dozen
  // conversions. So each chunk has code of its own, and whole ones follow each other with no jump.
  TL_INLINE void store_plain(const float (&acc)[kAccumulators], const tl_hopper_tile &tile,
                             uint32_t lines, Range range) const {
    const Box corner = corner_of(tile);
    const Chunks chunks = chunks_of(lines, range);
    uint32_t turn = 0;
#pragma unroll
    for (uint32_t i = 0; i < kChunks; i++) {
      if (chunks.whole >> i & 1) {
        store_whole(acc + i * kValues, corner, chunk_at(i, lines, range), kSlices == 1 ? i : turn);
        turn++;
      } else if (kSlices == 1 || i == 0) {
        break;
      }
    }
    const uint32_t parts = chunks.any & ~chunks.whole;
#pragma unroll
    for (uint32_t i = 0; i < kChunks && parts >> i; i++) {
      if (parts >> i & 1) {
        store_part(acc + i * kValues, tile, chunk_at(i, lines, range), turn++);
      }
    }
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
    const Window window = window_of(chunk, swapped);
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
  uint32_t consumer_;
  uint32_t own_row_;  // The row of 16 bytes that this lane gives to stmatrix, in a buffer.
  bool leads_;        // This warp has the thread that stores through TMA.
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_EPILOGUE_CUH_
