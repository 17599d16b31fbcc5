#include "examples/serve/route.h"

// One thread for each token that a batch can have.
extern "C" __global__ void route(const int *tokens, const float *logits, int *ids, float *weights) {
  route_token(threadIdx.x, *tokens, logits, ids, weights);
}
