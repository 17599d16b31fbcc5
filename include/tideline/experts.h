// A mixture-of-experts layer as one command, routed on the device. For each token t:
//
//   output[t] = sum over j of weights[t,j] * down[e](activation(up[e](input[t]))), e = ids[t,j]
//
// A projection is a matmul with an optional bias, and rounds to the type of the input. The sum is
// in f32 and in the order of j, so results repeat bit for bit. It takes at most four launches.
#ifndef TIDELINE_EXPERTS_H_
#define TIDELINE_EXPERTS_H_

#include "tideline/matmul.h"
#include "tideline/status.h"

#define TL_MAX_EXPERTS 2048

typedef enum tl_index_type {
  TL_INT32 = 0,
  TL_INT64 = 1,
} tl_index_type;

// A row-major matrix of integers.
typedef struct tl_indices {
  tl_buffer *buffer;  // May be NULL if it has no elements.
  uint64_t offset;    // In bytes; a multiple of the element size.
  uint64_t ld;        // Elements from one row to the next. 0 means packed.
  tl_index_type type;
  uint32_t reserved;  // 0.
} tl_indices;

// hidden, 2 * inner and tokens * chosen are below 2^31.
typedef struct tl_experts {
  size_t struct_size;
  uint64_t tokens, hidden, inner;
  uint64_t experts, chosen;  // In the layer, and for each token.

  // [tokens,hidden] and row-major. The output has the input's type or f32. It may overlap the
  // input, and nothing else.
  tl_matrix input, output;

  // [tokens,chosen] and row-major. An id that is negative, or `experts` or more, is skipped with
  // its weight, and costs no arithmetic: pad a batch that changes with those. A token with no other
  // id gets zeros. Ids may repeat. The weights have any type.
  tl_indices ids;
  tl_matrix weights;

  // Each expert's B, in the input's type. `up` has k = hidden and n = inner, or 2 * inner with a
  // gate; `down` has k = inner and n = hidden. A stride of 0 means that the experts are packed.
  tl_matrix up, down;
  tl_bias up_bias, down_bias;  // Packed [experts,n], or none.

  tl_activation activation;
  uint32_t flags;  // tl_matmul_flags
  tl_gate gate;

  // NULL makes the scratch a temporary of the list, from the device's pool. Otherwise it has
  // tl_experts_scratch_size() bytes at a multiple of 16, overlaps no operand, and may hold
  // anything.
  tl_buffer *scratch;
  uint64_t scratch_offset;

  // Of projections whose experts are packed one after another, as for a matmul.
  tl_packing up_packing, down_packing;
} tl_experts;

// A SwiGLU layer of one type with int32 ids and f32 routing weights. Each expert's weights are
// stored [n,k], with its gates before its ups. Set the buffers of the result, and change the rest.
static inline tl_experts tl_experts_make(tl_type type, uint64_t tokens, uint64_t hidden,
                                         uint64_t inner, uint64_t experts, uint64_t chosen) {
  const tl_matrix states = {NULL, 0, 0, 0, type, TL_ROW_MAJOR};
  const tl_indices ids = {NULL, 0, 0, TL_INT32, 0};
  const tl_matrix weights = {NULL, 0, 0, 0, TL_F32, TL_ROW_MAJOR};
  const tl_matrix stack = {NULL, 0, 0, 0, type, TL_TRANSPOSED};
  const tl_bias none = {NULL, 0, type, 0};
  const tl_gate gate = {TL_GATE_CONCATENATED, 0.0F, 0.0F, 0};
  const tl_packing plain = {TL_WEIGHTS_PLAIN, type, 0, 0};
  const tl_experts layer = {sizeof(tl_experts),
                            tokens,
                            hidden,
                            inner,
                            experts,
                            chosen,
                            states,
                            states,
                            ids,
                            weights,
                            stack,
                            stack,
                            none,
                            none,
                            TL_ACTIVATION_SILU,
                            0,
                            gate,
                            NULL,
                            0,
                            plain,
                            plain};
  return layer;
}

// The bytes of scratch that the layer needs. It depends only on the counts and the input's type.
TL_API tl_status tl_experts_scratch_size(const tl_experts *layer, uint64_t *out_bytes);

// Records the layer. Like any command, it follows the rules in list.h.
TL_API tl_status tl_list_experts(tl_list *list, const tl_experts *layer);

#endif  // TIDELINE_EXPERTS_H_
