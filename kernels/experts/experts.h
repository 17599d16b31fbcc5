// The launches that an expert layer has beside its two grouped matmuls, routing and combining, and
// the two that replace all four for one token.
#ifndef KERNELS_EXPERTS_EXPERTS_H_
#define KERNELS_EXPERTS_EXPERTS_H_

#include "kernels/experts/token_parameter.h"
#include "kernels/plan/batch.h"

// Runs inside a scope of the context. The portable image needs nothing from nvcc.
tl_status tl_kernels_load_experts(tl_kernels *kernels, bool portable);

// Of a checked layer. `tokens` and `hidden` are not 0, and with no experts none is chosen.
typedef struct tl_layer_shape {
  uint32_t tokens, hidden, chosen;
  // So narrow that the shape makes no command larger. The types are tl_type.
  uint32_t experts : 16, type : 4, output_type : 4, weights_type : 4, id_bytes : 4;
  // These are for one token.
  uint32_t inner;
  uint32_t flags;  // Of the launch's projection. See tl_token_parameter.
  float gate_alpha, gate_limit;
} tl_layer_shape;

// What routing writes: three arrays of int32, at these byte offsets. See tl_route_parameter.
typedef struct tl_routing_layout {
  uint64_t offsets, rows, positions, bytes;
} tl_routing_layout;

tl_routing_layout tl_routing_layout_of(uint64_t experts, uint64_t pairs);

// Rows in device memory.
typedef struct tl_pitched {
  uint64_t address, pitch;
} tl_pitched;

// It points into itself, and so stays where it was described.
typedef struct tl_experts_launch {
  tl_launch launch;
  union {
    tl_route_parameter route;
    tl_combine_parameter combine;
    tl_token_parameter token;
  };
} tl_experts_launch;

// Some expert is chosen.
void tl_kernels_describe_route(const tl_kernels *kernels, const tl_layer_shape *shape,
                               uint64_t routing, tl_pitched ids, tl_experts_launch *out_launch);

// The rows of `results` are whole aligned vectors. The kernel reads `routing` and `weights` before
// its PDL wait, so a matmul must come between their last write and this launch. If no expert is
// chosen, it only writes zeros.
void tl_kernels_describe_combine(const tl_kernels *kernels, const tl_layer_shape *shape,
                                 tl_pitched output, tl_pitched results, uint64_t routing,
                                 tl_pitched weights, tl_experts_launch *out_launch);

// Whether a layer of this shape takes the two launches for one token, if both projections are
// plain, stored [n,k] and aligned, and the input is aligned.
bool tl_kernels_suit_token(const tl_kernels *kernels, const tl_layer_shape *shape);

// Completes a launch whose parameter has its addresses, B's pitch and stride, and zeros. The second
// reads the ids, the routing weights and its B before its PDL wait, so their last writes must come
// before the first.
void tl_kernels_describe_token(const tl_kernels *kernels, const tl_layer_shape *shape, bool down,
                               tl_experts_launch *launch);

#endif  // KERNELS_EXPERTS_EXPERTS_H_
