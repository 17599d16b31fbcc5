// A kernel that stands for a caller's own. Its bytes pass through the end of its shared memory, so
// that a launch needs all that it asks for.
extern __attribute__((shared)) unsigned char own_shared[];

extern "C" __attribute__((global)) void add(unsigned char *target, const unsigned char *source,
                                            unsigned count, unsigned char amount,
                                            unsigned shared_bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  unsigned thread = 0, block = 0, threads = 0;
  asm("mov.u32 %0, %%tid.x;" : "=r"(thread));
  asm("mov.u32 %0, %%ctaid.x;" : "=r"(block));
  asm("mov.u32 %0, %%ntid.x;" : "=r"(threads));
  const unsigned at = block * threads + thread;
  if (at < count) {
    volatile unsigned char *own = &own_shared[shared_bytes - 1 - thread];
    *own = source ? source[at] : 0;
    target[at] = *own + amount;
  }
}
