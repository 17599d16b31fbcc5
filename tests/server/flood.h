#ifndef TESTS_SERVER_FLOOD_H_
#define TESTS_SERVER_FLOOD_H_

#include <atomic>
#include <thread>

#include "tests/server/bounded.h"

namespace tl::test {

// Holds a queue's stream, and submits to it until a thread is blocked with the queue's lock.
// `blocked` counts that thread and those that were blocked before.
class Flood {
 public:
  Flood(tl_device *device, tl_queue *queue, uint32_t blocked = 1) : filler_(device), hold_(queue) {
    filler_.Fill(Alloc(queue, 16), 0);
    submitter_ = std::thread([this, queue] {
      while (!stop_) {
        Submit(queue, filler_);
      }
    });
    EXPECT_OK(tl_emulator_await_blocked(blocked, kTimeout));
  }

  ~Flood() {
    stop_ = true;
    hold_.Release();
    submitter_.join();
  }

 private:
  List filler_;
  Hold hold_;
  std::atomic<bool> stop_ = false;
  std::thread submitter_;
};

}  // namespace tl::test

#endif  // TESTS_SERVER_FLOOD_H_
