// A stream of the caller's that can be captured, on the emulator or on a GPU.
#ifndef TESTS_SERVER_CAPTURE_H_
#define TESTS_SERVER_CAPTURE_H_

#include <chrono>

#include "tests/shim/cuda_caller.h"
#include "tests/support/cuda_calls.h"
#include "tests/support/elastic.h"

namespace tl::test {

inline void Spin(uint64_t nanoseconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(nanoseconds);
  while (std::chrono::steady_clock::now() < end) {
  }
}

class CaptureTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) {
      ASSERT_EQ(shim_enter_context(options.driver, 0), 0);
      ASSERT_EQ(shim_create_stream(options.driver, &stream), 0);
      ASSERT_OK(tl_queue_wrap(device, stream, nullptr, wrapped.out()));
    }
  }

  void TearDown() override {
    if (stream) {
      wrapped.reset();
      EXPECT_EQ(shim_destroy_stream(options.driver, stream), 0);
      EXPECT_EQ(shim_leave_context(options.driver, 0), 0);
    }
    DeviceTest::TearDown();
  }

  static void Destroy(void *graph) {
    mode().gpu ? Cuda("cuGraphExecDestroy", graph)
               : tl_emulator_release_graph(static_cast<tl_emulator_graph *>(graph));
  }

  using Graph = std::unique_ptr<void, decltype(&Destroy)>;

  // On a GPU, successive captures take the three modes in turn.
  Graph Capture(const std::function<void()> &work) {
    if (!mode().gpu) {
      tl_emulator_graph *graph = nullptr;
      REQUIRE_OK(tl_emulator_capture_stream(stream, true));
      EXPECT_NO_THROW(work());
      REQUIRE_OK(tl_emulator_end_capture(stream, &graph));
      return {graph, Destroy};
    }
    void *graph = nullptr, *executable = nullptr;
    Cuda("cuStreamBeginCapture_v2", stream, captures_++ % 3);
    EXPECT_NO_THROW(work());
    Cuda("cuStreamEndCapture", stream, &graph);
    Cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    Cuda("cuGraphDestroy", graph);
    return {executable, Destroy};
  }

  void Launch(const Graph &graph) const {
    mode().gpu ? Cuda("cuGraphLaunch", graph.get(), stream)
               : REQUIRE_OK(tl_emulator_launch_graph(static_cast<tl_emulator_graph *>(graph.get()),
                                                     stream));
  }

  void Replay(const Graph &graph) const {
    Launch(graph);
    Execute(wrapped, nullptr);
  }

  void *stream = nullptr;
  Queue wrapped;

 private:
  int captures_ = 0;
};

}  // namespace tl::test

#endif  // TESTS_SERVER_CAPTURE_H_
