// Completion callbacks and pollable descriptors.
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <future>
#include <numeric>
#include <thread>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

struct Outcome {
  tl_status status;
  std::string message;
  std::thread::id thread;
};

// A second call of one callback would be a double free.
std::future<Outcome> Notify(
    tl_semaphore *semaphore, uint64_t value, std::function<void()> action = [] {}) {
  using Call = std::packaged_task<Outcome(tl_status, std::string)>;
  auto *call = new Call([action = std::move(action)](tl_status status, std::string message) {
    action();
    return Outcome{status, std::move(message), std::this_thread::get_id()};
  });
  std::future<Outcome> outcome = call->get_future();
  const tl_callback run = [](void *data, tl_status status, const char *message) {
    (*std::unique_ptr<Call>(static_cast<Call *>(data)))(status, message);
  };
  REQUIRE_OK(tl_semaphore_notify(semaphore, value, run, call));
  return outcome;
}

bool HasRun(const std::future<Outcome> &outcome) {
  return outcome.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

TL_SUITE(Callbacks, kWithPools);

TEST_P(Callbacks, RunOnALibraryThreadWhenTheWorkHasFinished) {
  Buffer x = Alloc(q1, 64);
  Bytes seen;
  auto early = Notify(s, 1, [&] { EXPECT_BYTES(seen, Filled(64, 7)); });
  Submit(q1, NewList().Slow().Fill(x, 7).Download(seen, x), {}, {{s, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 2}});
  auto late = Notify(s, 2, [&] { EXPECT_EQ(Value(s), 2U); });
  auto reached = Notify(s, 0);
  for (const Outcome &outcome : {early.get(), late.get(), reached.get()}) {
    EXPECT_EQ(outcome.status, TL_OK);
    EXPECT_EQ(outcome.message, "");
    EXPECT_NE(outcome.thread, std::this_thread::get_id());
  }
}

TEST_P(Callbacks, RunOnceEachInOrderOfValue) {
  std::vector<uint64_t> order, expected(41);
  std::iota(expected.begin(), expected.end(), 1);
  for (uint64_t i = 0; i < 41; ++i) {
    const uint64_t value = 1 + i * 17 % 41;
    Notify(s, value, [&order, value] { order.push_back(value); });
  }
  auto beyond = Notify(s, 42);
  Signal(s, 10);
  Submit(q1, NewList().Slow(), {}, {{s, 30}});
  Submit(q1, nullptr, {}, {{s, 41}});
  Wait(s, 41);
  Notify(s, 0).get();
  EXPECT_FALSE(HasRun(beyond));
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "the end"));
  beyond.get();
  EXPECT_EQ(order, expected);
}

TEST_P(Callbacks, GetAFailureThatTravelled) {
  Submit(q1, nullptr, {{s, 1}}, {{t, 1}});
  auto before = Notify(t, 1);
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "the client left"));
  for (const Outcome &outcome : {before.get(), Notify(t, 0).get()}) {
    EXPECT_EQ(outcome.status, TL_ABORTED);
    EXPECT_EQ(outcome.message, "the client left");
  }
}

TEST_P(Callbacks, MayCallBackIntoTheLibrary) {
  std::promise<void> ended;
  std::function<void(uint64_t)> step = [&](uint64_t value) {
    Buffer x = BufferOf(Filled(16, value));
    EXPECT_BYTES(Read(x), Filled(16, value));
    Signal(t, value);
    if (value == 5) {
      ended.set_value();
      return;
    }
    Notify(s, value, [&step, value] { step(value + 1); });
    Submit(q2, NewList().Slow(), {{t, value}}, {{s, value}});
    Wait(s, value);
  };
  step(1);
  ended.get_future().get();
  Notify(s, 0).get();
  EXPECT_EQ(Value(t), 5U);
}

TEST_P(Callbacks, AreCancelledWithTheLastReferenceAndNoSooner) {
  auto abandoned = Notify(s, 2), promised = Notify(s, 1);
  Submit(q1, NewList().Slow(), {{t, 1}}, {{s, 1}});
  s.reset();
  Signal(t, 1);
  EXPECT_EQ(promised.get().status, TL_OK);
  const Outcome outcome = abandoned.get();
  EXPECT_EQ(outcome.status, TL_CANCELLED);
  EXPECT_NE(outcome.message.find("'s' was released at 1"), std::string::npos) << outcome.message;
}

TEST_P(Callbacks, ThatAreDueHaveRunWhenCloseReturns) {
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q2, nullptr, {{s, 2}}, {{t, 1}});
  auto finished = Notify(s, 1), cancelled = Notify(t, 1), later = Notify(s, 2);
  device.reset();
  ASSERT_TRUE(HasRun(finished) && HasRun(cancelled));
  EXPECT_EQ(finished.get().status, TL_OK);
  EXPECT_EQ(cancelled.get().status, TL_CANCELLED);
  EXPECT_FALSE(HasRun(later));
  Signal(s, 2);
  EXPECT_EQ(later.get().status, TL_OK);
}

TEST_P(Callbacks, MayCloseTheirDevice) {
  Submit(q2, nullptr, {{s, 3}}, {{t, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 2}});
  auto cancelled = Notify(t, 1);
  Notify(s, 1, [&] { device.reset(); }).get();
  EXPECT_EQ(Value(s), 2U);
  EXPECT_EQ(cancelled.get().status, TL_CANCELLED);
  EXPECT_ERROR(TrySubmit(q1, nullptr), TL_INVALID_STATE, "closed");

  // Nothing joins the library's threads now, and one of them may drop the last reference.
  q1.reset(), q2.reset(), s.reset(), t.reset();
  while (Ledger().context_references > 0) {
    std::this_thread::yield();
  }
}

TEST_P(Callbacks, NeedASemaphoreAndAFunction) {
  int descriptor = -1;
  EXPECT_ERROR(tl_semaphore_notify(s, 1, nullptr, nullptr), TL_INVALID_ARGUMENT, "callback");
  EXPECT_ERROR(tl_semaphore_open_fd(nullptr, 1, &descriptor), TL_INVALID_ARGUMENT, "semaphore");
  EXPECT_ERROR(tl_semaphore_open_fd(s, 1, nullptr), TL_INVALID_ARGUMENT, "out_fd");
  EXPECT_EQ(descriptor, -1);
}

class Descriptor {
 public:
  Descriptor(tl_semaphore *semaphore, uint64_t value) {
    REQUIRE_OK(tl_semaphore_open_fd(semaphore, value, &number));
  }
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() { EXPECT_EQ(close(number), 0); }

  bool Readable(uint64_t timeout = 0) const {
    pollfd request = {number, POLLIN, 0};
    return poll(&request, 1, static_cast<int>(timeout / kMillisecond)) == 1 &&
           request.revents == POLLIN;
  }

  int number = -1;
};

TL_SUITE(Descriptors, kWithPools);

TEST_P(Descriptors, BecomeReadableWithNoFurtherCall) {
  const Descriptor reached(s, 0), first(s, 1), second(s, 3);
  EXPECT_TRUE(reached.Readable());
  EXPECT_FALSE(first.Readable());
  Submit(q1, NewList().Slow(), {}, {{s, 2}});
  EXPECT_TRUE(first.Readable(kTimeout));
  EXPECT_EQ(Value(s), 2U);
  EXPECT_FALSE(second.Readable());
  Signal(s, 3);
  EXPECT_TRUE(second.Readable());
  EXPECT_TRUE(first.Readable());
  EXPECT_TRUE(fcntl(first.number, F_GETFD) & FD_CLOEXEC);
}

TEST_P(Descriptors, BecomeReadableOnFailureAndOnRelease) {
  const Descriptor failed(s, 1), released(t, 1);
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "the client left"));
  EXPECT_TRUE(failed.Readable());
  EXPECT_FALSE(released.Readable());
  t.reset();
  EXPECT_TRUE(released.Readable());
}

TEST_P(Descriptors, MayBeClosedEarlyAndLeaveNoneOpen) {
  const auto open_count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = open_count();
  {
    const int number = Descriptor(s, 1).number;
    const Descriptor successor(t, 1);
    EXPECT_EQ(successor.number, number);
    Signal(s, 1);
    EXPECT_FALSE(successor.Readable());
  }
  t.reset();
  EXPECT_EQ(open_count(), before);
}

}  // namespace
}  // namespace tl::test
