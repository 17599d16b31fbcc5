// A model's expert layer, and a routing of tokens through it. It needs no device.
#ifndef BENCH_GEMM_ROUTING_H_
#define BENCH_GEMM_ROUTING_H_

#include <stdint.h>

typedef struct gemm_model {
  const char *name;
  uint64_t experts, chosen, hidden, inner;
} gemm_model;

typedef struct gemm_routing {
  int32_t *ids;      // [tokens,chosen]
  float *weights;    // The same.
  int32_t *offsets;  // Where each expert's rows end, when the rows are sorted by expert.
  uint64_t busy;     // The experts that have rows.
} gemm_routing;

// The top of softmax(normal noise for each token + half as much for each expert), so loads are
// uneven.
gemm_routing gemm_routing_make(const gemm_model *model, uint64_t tokens, uint64_t *random);
void gemm_routing_free(gemm_routing *routing);

static inline uint64_t gemm_routing_start(const gemm_routing *routing, uint64_t expert) {
  return expert ? (uint64_t)routing->offsets[expert - 1] : 0;
}

#endif  // BENCH_GEMM_ROUTING_H_
