// Stands for a caller's kernel. It is plain PTX, so that the tester runs on any GPU.
#include "bench/stress/mix.h"

extern "C" __attribute__((global)) void stress_mix(unsigned char *target,
                                                   const unsigned char *source, unsigned size,
                                                   unsigned salt) {
  const unsigned at =
      __nvvm_read_ptx_sreg_ctaid_x() * STRESS_MIX_THREADS + __nvvm_read_ptx_sreg_tid_x();
  if (at < size) target[at] = STRESS_MIX(target[at], source[at], salt);
}
