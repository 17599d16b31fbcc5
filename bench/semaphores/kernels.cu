// The peer's kernels. Both take one buffer of SEM_ELEMENTS floats.
#include "bench/semaphores/work.h"

// One thread for each four elements.
extern "C" __global__ void sem_fill(float4 *target, float value) {
  target[threadIdx.x] = float4{value, value, value, value};
}

// C = A * B + beta * C, with a block for each row and a thread for each element.
extern "C" __global__ void sem_matmul(const float *__restrict__ a, const float *__restrict__ b,
                                      float *__restrict__ c, float beta) {
  const unsigned row = blockIdx.x * SEM_SIDE;
  float sum = beta == 0 ? 0 : beta * c[row + threadIdx.x];
#pragma unroll
  for (unsigned k = 0; k < SEM_SIDE; ++k) {
    sum += a[row + k] * b[k * SEM_SIDE + threadIdx.x];
  }
  c[row + threadIdx.x] = sum;
}
