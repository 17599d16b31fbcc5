// The caller's own calls into a real driver.
#ifndef TESTS_SUPPORT_CUDA_CALLS_H_
#define TESTS_SUPPORT_CUDA_CALLS_H_

#include <dlfcn.h>
#include <gtest/gtest.h>

namespace tl::test {

template <typename... Arguments>
int CallCuda(const char *name, Arguments... arguments) {
  static void *const cuda = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(cuda, name))(arguments...);
}

template <typename... Arguments>
void Cuda(const char *name, Arguments... arguments) {
  EXPECT_EQ(CallCuda(name, arguments...), 0) << name;
}

// Fails if anything has spoilt the capture, or has entered its graph.
inline void EndEmptyCapture(void *stream) {
  void *graph = nullptr;
  size_t nodes = 1;
  ASSERT_EQ(CallCuda("cuStreamEndCapture", stream, &graph), 0);
  Cuda("cuGraphGetNodes", graph, static_cast<void *>(nullptr), &nodes);
  EXPECT_EQ(nodes, 0U);
  Cuda("cuGraphDestroy", graph);
}

}  // namespace tl::test

#endif  // TESTS_SUPPORT_CUDA_CALLS_H_
