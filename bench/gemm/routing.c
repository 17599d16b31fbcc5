#include "bench/gemm/routing.h"

#include <math.h>
#include <stdlib.h>

#include "bench/common/error.h"
#include "bench/common/random.h"

static double normal(uint64_t *random) {
  const double radius = sqrt(-2 * log((double)((bench_random(random) >> 11) + 1) * 0x1p-53));
  return radius * cos(2 * M_PI * (double)(bench_random(random) >> 11) * 0x1p-53);
}

gemm_routing gemm_routing_make(const gemm_model *model, uint64_t tokens, uint64_t *random) {
  const uint64_t experts = model->experts, chosen = model->chosen;
  gemm_routing made = {bench_alloc(tokens * chosen, sizeof(int32_t)),
                       bench_alloc(tokens * chosen, sizeof(float)),
                       bench_alloc(experts, sizeof(int32_t)), 0};
  double *favour = bench_alloc(2 * experts, sizeof *favour), *scores = favour + experts;
  for (uint64_t i = 0; i < experts; ++i) favour[i] = normal(random) / 2;
  for (uint64_t token = 0; token < tokens; ++token) {
    double total = 0;
    for (uint64_t i = 0; i < experts; ++i) total += scores[i] = exp(favour[i] + normal(random));
    for (uint64_t pair = token * chosen; pair < (token + 1) * chosen; ++pair) {
      uint64_t top = 0;
      for (uint64_t i = 1; i < experts; ++i) top = scores[i] > scores[top] ? i : top;
      made.ids[pair] = (int32_t)top;
      made.weights[pair] = (float)(scores[top] / total);
      made.busy += made.offsets[top]++ == 0;
      scores[top] = 0;
    }
  }
  for (uint64_t i = 1; i < experts; ++i) made.offsets[i] += made.offsets[i - 1];
  free(favour);
  return made;
}

void gemm_routing_free(gemm_routing *routing) {
  free(routing->ids);
  free(routing->weights);
  free(routing->offsets);
}
