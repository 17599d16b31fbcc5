// A queue that wraps a stream of the test's own, on the emulator.
#ifndef TESTS_POOL_CAPTURABLE_H_
#define TESTS_POOL_CAPTURABLE_H_

#include "tests/shim/cuda_caller.h"
#include "tests/support/fixture.h"

namespace tl::test {

// A capture lasts until the end of the scope at most.
class Capturable {
 public:
  explicit Capturable(tl_device *device) {
    EXPECT_EQ(shim_enter_context(TL_DRIVER_EMULATOR, 0), 0);
    EXPECT_EQ(shim_create_stream(TL_DRIVER_EMULATOR, &stream_), 0);
    EXPECT_OK(tl_queue_wrap(device, stream_, nullptr, queue_.out()));
  }
  Capturable(const Capturable &) = delete;
  Capturable &operator=(const Capturable &) = delete;

  ~Capturable() {
    Capture(false);
    queue_.reset();
    EXPECT_EQ(shim_destroy_stream(TL_DRIVER_EMULATOR, stream_), 0);
    EXPECT_EQ(shim_leave_context(TL_DRIVER_EMULATOR, 0), 0);
  }

  operator tl_queue *() const { return queue_; }
  void Capture(bool on = true) const { EXPECT_OK(tl_emulator_capture_stream(stream_, on)); }

 private:
  void *stream_ = nullptr;
  Queue queue_;
};

}  // namespace tl::test

#endif  // TESTS_POOL_CAPTURABLE_H_
