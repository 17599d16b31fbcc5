// Narrow weights, and FP8 activations. Weights are packed once, on the device, into a form that
// serves every row count. That form is opaque, and may change with any release: do not store it.
//
// A weight matrix has n outputs and k inputs, and is a matmul's B. All commands here follow the
// rules in list.h.
#ifndef TIDELINE_NARROW_H_
#define TIDELINE_NARROW_H_

#include "tideline/matmul.h"
#include "tideline/status.h"

// The bytes of one packed matrix, a multiple of 16. Several follow each other with no gap.
TL_API tl_status tl_packed_size(const tl_packing *packing, uint64_t n, uint64_t k,
                                uint64_t *out_bytes);

// How a checkpoint lays its tensors out. G is ceil(k / group_size), or 1 for a group size of 0.
// Nibbles are numbered from a word's low bits.
typedef enum tl_checkpoint {
  // int4. Codes are int32 [ceil(k/8),n], scales [G,n], and zero points int32 [G,ceil(n/8)], which
  // version 1 stores less one.
  TL_CHECKPOINT_GPTQ = 1,
  TL_CHECKPOINT_GPTQ_V2 = 2,
  // int4, the GEMM variant. Codes are int32 [k,ceil(n/8)], and the rest is shaped as GPTQ's.
  TL_CHECKPOINT_AWQ = 3,
  // int4, pack-quantized. Codes are int32 [n,ceil(k/8)], scales [n,G], and zero points int32
  // [ceil(n/8),G].
  TL_CHECKPOINT_COMPRESSED_TENSORS = 4,
  // As in gpt-oss. Codes are bytes [n,G,16], and scales are e8m0 [n,G].
  TL_CHECKPOINT_MXFP4 = 5,
  // Codes are e4m3 [n,k]. Scales are [ceil(n/128),G] for blocks, and otherwise [n] or [1].
  TL_CHECKPOINT_FP8 = 6,
} tl_checkpoint;

// One of a checkpoint's tensors: contiguous, aligned to its elements, and of exactly this size.
typedef struct tl_tensor {
  tl_buffer *buffer;
  uint64_t offset, size;
} tl_tensor;

typedef struct tl_pack {
  size_t struct_size;
  tl_packing packing;
  uint64_t n, k;   // Both are below 2^31.
  uint64_t count;  // Matrices, such as a layer's experts. It is each tensor's first dimension.
  tl_checkpoint checkpoint;
  tl_type scale_type;  // Ignored for MXFP4.
  tl_tensor codes, scales;
  tl_tensor zero_points;  // Only with TL_PACKING_ZERO_POINTS.
  // NULL, or on the host each input's group: the `g_idx` of one matrix. Act-order is refused.
  const int32_t *group_indices;
  tl_buffer *target;
  uint64_t target_offset;  // A multiple of 16.
} tl_pack;

TL_API tl_status tl_list_pack(tl_list *list, const tl_pack *pack);

// Writes the weights that a matmul uses, as a row-major [count,n,k].
typedef struct tl_unpack {
  size_t struct_size;
  tl_packing packing;
  uint64_t n, k, count;
  tl_buffer *source;
  uint64_t source_offset;
  tl_buffer *target;
  uint64_t target_offset;
  tl_type type;       // Of the target: f32, f16 or bf16.
  uint32_t reserved;  // 0.
} tl_unpack;

TL_API tl_status tl_list_unpack(tl_list *list, const tl_unpack *unpack);

// Turns activations into an A of TL_F8. The scale of a row or a block is written: it is the largest
// magnitude, at least 1e-10, over 448. A scale for the whole tensor is read, as a checkpoint's
// calibration gives it, and what lies beyond its range saturates.
typedef struct tl_quantize {
  size_t struct_size;
  uint64_t m, k;            // Both are below 2^31.
  tl_matrix input, output;  // Row-major.
  tl_scales scales;
} tl_quantize;

TL_API tl_status tl_list_quantize(tl_list *list, const tl_quantize *quantize);

#endif  // TIDELINE_NARROW_H_
