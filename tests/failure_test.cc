// Failure through work in each of its states, and the loss of a device.
#include <poll.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

TL_SUITE(Travelling, kEveryMode);

TEST_P(Travelling, AFailureCrossesALongChainAndSparesTheRest) {
  Queue queues[] = {MakeQueue(device, TL_QUEUE_OUT_OF_ORDER),
                    MakeQueue(device, TL_QUEUE_OUT_OF_ORDER)};
  std::vector<Semaphore> chain(2000);
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i] = MakeSemaphore(device);
    Submit(queues[i % 2], nullptr, {{i ? chain[i - 1] : s, 1}}, {{chain[i], 1}});
  }
  Submit(queues[0], nullptr, {{t, 1}}, {{t, 2}});
  ASSERT_OK(tl_semaphore_fail(s, TL_OUT_OF_RANGE, "100% of %s"));
  EXPECT_STATUS(tl_semaphore_wait(chain.back(), 1, 0), TL_OUT_OF_RANGE);
  EXPECT_STREQ(tl_last_error(), "100% of %s");
  Signal(t, 1);
  Wait(t, 2);
}

TEST_P(Travelling, AFailureTakesLaterParkedWorkOfAnInOrderQueueButNotEarlier) {
  Semaphore gate = MakeSemaphore(device), later = MakeSemaphore(device);
  Submit(q1, NewList().Slow(), {{gate, 1}}, {{t, 1}});
  Submit(q1, nullptr, {{s, 1}});
  Submit(q1, nullptr, {}, {{later, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "the middle one"));
  EXPECT_ERROR(tl_semaphore_wait(later, 1, 0), TL_ABORTED, "the middle one");
  Signal(gate, 1);
  Wait(t, 1);
  EXPECT_ERROR(tl_queue_take_error(q1), TL_ABORTED, "the middle one");
  Submit(q1, nullptr, {}, {{t, 2}});
  Wait(t, 2);
  Finish(q1);
}

TEST_P(Travelling, AQueueKeepsOnlyItsFirstError) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Submit(queue, nullptr, {{s, 1}});
  Submit(queue, nullptr, {{t, 1}});
  ASSERT_OK(tl_semaphore_fail(t, TL_ABORTED, "first"));
  ASSERT_OK(tl_semaphore_fail(s, TL_CANCELLED, "second"));
  EXPECT_ERROR(tl_queue_take_error(queue), TL_ABORTED, "first");
  EXPECT_OK(tl_queue_take_error(queue));
}

TEST_P(Travelling, AFailureSparesAWaitThatWasAlreadyMet) {
  Semaphore gate = MakeSemaphore(device);
  Submit(q2, nullptr, {{s, 1}, {gate, 1}}, {{t, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Finish(q1);
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "afterwards"));
  Signal(gate, 1);
  Wait(t, 1);
}

TL_SUITE(HeldFailure, kOnEmulator | kAsync);

TEST_P(HeldFailure, CrossesIssuedTransferringAndParkedWorkBeforeAnyOfItRuns) {
  Queue q3 = MakeQueue(device), q4 = MakeQueue(device);
  Semaphore u = MakeSemaphore(device), v = MakeSemaphore(device);
  Buffer x = BufferOf(Filled(kStaged, 1));
  Bytes seen = Filled(kStaged, 9);
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q2, NewList().Slow(), {{s, 1}}, {{t, 1}});
  Submit(q3, NewList().Download(seen, x), {{t, 1}}, {{u, 1}});
  Submit(q4, NewList().Fill(x, 2), {{u, 1}}, {{v, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "the client left"));
  EXPECT_ERROR(tl_semaphore_wait(v, 1, kTimeout), TL_ABORTED, "the client left");
  hold.Release();
  for (tl_queue *queue : std::initializer_list<tl_queue *>{q2, q3, q4}) {
    EXPECT_ERROR(tl_queue_finish(queue, kTimeout), TL_ABORTED, "the client left");
  }
  EXPECT_BYTES(seen, Filled(kStaged, 9));
  EXPECT_BYTES(Read(x), Filled(kStaged, 1));
}

TEST_P(HeldFailure, TakesLaterIssuedWorkOfAnInOrderQueueOnly) {
  Queue any = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Semaphore spared = MakeSemaphore(device), fresh = MakeSemaphore(device);
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q2, nullptr, {{s, 1}});
  Submit(q2, nullptr, {}, {{t, 1}});
  Submit(any, nullptr, {{s, 1}});
  Submit(any, nullptr, {}, {{spared, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "too late"));
  EXPECT_ERROR(tl_semaphore_wait(t, 1, 0), TL_ABORTED, "too late");
  EXPECT_ERROR(tl_queue_take_error(q2), TL_ABORTED, "too late");
  Submit(q2, nullptr, {}, {{fresh, 1}});
  hold.Release();
  Wait(spared, 1);
  Wait(fresh, 1);
  Finish(q2);
}

// iree#17962, where the launch is made by the call that releases it.
TEST_P(HeldFailure, OfAParkedLaunchGoesToItsSignalsAndNotToTheSignaller) {
  Buffer a = BufferOf(Repeated(TL_F32, 16, 2)), c = Alloc(q1, 64);
  List product = NewList();
  product.Matmul(tl_matmul_make(TL_F32, 4, 4, 4, a, a, c));
  Submit(q1, product, {{s, 1}}, {{t, 1}});
  ASSERT_OK(tl_emulator_fail_call("cuLaunchKernelEx", 1, 0));
  EXPECT_OK(tl_semaphore_signal(s, 1));
  EXPECT_ERROR(tl_semaphore_wait(t, 1, 0), TL_DRIVER_ERROR, "cuLaunchKernelEx");
  EXPECT_EQ(Value(s), 1U);
  EXPECT_ERROR(tl_queue_take_error(q1), TL_DRIVER_ERROR, "cuLaunchKernelEx");
  Execute(q1, product);
  EXPECT_BYTES(Read(c), Repeated(TL_F32, 16, 16));
}

constexpr char kLost[] = "CUDA_ERROR_ILLEGAL_ADDRESS";

void AwaitSleeperOn(const std::string &label) {
  const std::string line = "a host thread waits for '" + label + "'";
  for (std::string text(4096, 0); text.find(line) == std::string::npos;) {
    std::this_thread::yield();
    REQUIRE_OK(tl_dump_waits(text.data(), text.size(), nullptr));
  }
}

TL_SUITE(HeldLoss, kOnEmulator | kAsync);

TEST_P(HeldLoss, WakesEveryKindOfWaiterAndFailsEveryKindOfWork) {
  Queue q3 = MakeQueue(device);
  Semaphore idle = MakeSemaphore(device, 0, "idle");
  Buffer x = BufferOf(Filled(64, 1));
  Bytes seen = Filled(64, 9);
  const Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q2, NewList().Download(seen, x), {{s, 1}});
  Submit(q3, NewList().Fill(x, 2), {{idle, 1}}, {{t, 1}});
  pollfd request = {-1, POLLIN, 0};
  ASSERT_OK(tl_semaphore_open_fd(t, 1, &request.fd));
  std::vector<std::future<void>> sleepers;
  for (tl_semaphore *semaphore : std::initializer_list<tl_semaphore *>{s, t, idle}) {
    sleepers.push_back(std::async(std::launch::async, [semaphore] {
      EXPECT_ERROR(tl_semaphore_wait(semaphore, 1, TL_FOREVER), TL_DEVICE_LOST, kLost);
    }));
  }
  for (tl_queue *queue : std::initializer_list<tl_queue *>{q1, q2, q3}) {
    sleepers.push_back(std::async(std::launch::async, [queue] {
      EXPECT_ERROR(tl_queue_finish(queue, TL_FOREVER), TL_DEVICE_LOST, kLost);
    }));
  }
  for (const char *label : {"s", "t", "idle"}) {
    AwaitSleeperOn(label);
  }
  EXPECT_OK(tl_emulator_lose_device(0));
  sleepers.clear();
  EXPECT_EQ(poll(&request, 1, static_cast<int>(kTimeout / kMillisecond)), 1);
  close(request.fd);
  EXPECT_BYTES(seen, Filled(64, 9));
}

TL_SUITE(Loss, kOnEmulator);

TEST_P(Loss, ByAFaultRefusesNewWorkWithTheOriginalError) {
  Buffer x = Alloc(q1, 64), y;
  Submit(q2, NewList().Fill(x, 1), {{s, 2}}, {{t, 1}});
  ASSERT_OK(tl_emulator_fault_stream(tl_queue_native_stream(q1)));
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  EXPECT_ERROR(tl_semaphore_wait(s, 1, kTimeout), TL_DEVICE_LOST, kLost);
  const std::string original = tl_last_error();
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_DEVICE_LOST, original.c_str());
  EXPECT_ERROR(tl_device_check(device), TL_DEVICE_LOST, original.c_str());
  EXPECT_ERROR(TrySubmit(q1, nullptr), TL_DEVICE_LOST, original.c_str());
  EXPECT_STATUS(tl_queue_alloc(q1, nullptr, 64, y.out()), TL_DEVICE_LOST);
  Queue queue;
  Semaphore semaphore;
  EXPECT_STATUS(tl_queue_create(device, nullptr, queue.out()), TL_DEVICE_LOST);
  EXPECT_STATUS(tl_semaphore_create(device, nullptr, semaphore.out()), TL_DEVICE_LOST);
  EXPECT_STATUS(tl_queue_take_error(q2), TL_DEVICE_LOST);
  EXPECT_STATUS(tl_queue_take_error(q2), TL_DEVICE_LOST);
}

TEST_P(Loss, SparesTheOtherDeviceButForWorkThatWaitsForTheLostOne) {
  const Device other = ReopenWithSecondGpu();
  Queue far = MakeQueue(other);
  Submit(q1, nullptr, {{s, 1}}, {{t, 1}});
  ASSERT_OK(tl_emulator_fault_stream(tl_queue_native_stream(far)));
  Submit(far, List(other).Slow(), {}, {{s, 1}});
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_DEVICE_LOST, "device 1");
  EXPECT_ERROR(tl_queue_finish(q1, kTimeout), TL_DEVICE_LOST, "device 1");
  EXPECT_STATUS(tl_queue_take_error(q1), TL_DEVICE_LOST);
  EXPECT_OK(tl_device_check(device));
  EXPECT_BYTES(Read(BufferOf(Filled(64, 3))), Filled(64, 3));
}

}  // namespace
}  // namespace tl::test
