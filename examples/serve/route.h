// The example's router, for its kernel and its twin alike.
#ifndef EXAMPLES_SERVE_ROUTE_H_
#define EXAMPLES_SERVE_ROUTE_H_

#include <math.h>

#ifdef __CUDACC__
#define ROUTE_FUNCTION __device__ inline
#else
#define ROUTE_FUNCTION static inline
#endif

enum { MOST_TOKENS = 48, EXPERTS = 8, CHOSEN = 2 };

// Chooses the two best experts, and weighs them by a softmax. A token past the batch gets none.
ROUTE_FUNCTION void route_token(int token, int tokens, const float *logits, int *ids,
                                float *weights) {
  int first = -1, second = -1;
  logits += token * EXPERTS;
  for (int expert = 0; token < tokens && expert < EXPERTS; ++expert) {
    if (first < 0 || logits[expert] > logits[first]) {
      second = first;
      first = expert;
    } else if (second < 0 || logits[expert] > logits[second]) {
      second = expert;
    }
  }
  const float share = token < tokens ? 1 / (1 + expf(logits[second] - logits[first])) : 0;
  ids[token * CHOSEN] = first;
  ids[token * CHOSEN + 1] = second;
  weights[token * CHOSEN] = share;
  weights[token * CHOSEN + 1] = 1 - share;
}

#endif  // EXAMPLES_SERVE_ROUTE_H_
