#include "tests/sweep/trial.h"

namespace tl::test {

void Trial::Open() {
  auto options = Sized<tl_device_options>();
  options.driver = TL_DRIVER_EMULATOR;
  options.flags =
      (mode_.legacy_sync ? TL_DEVICE_LEGACY_SYNC : 0) | (mode_.pools ? 0 : TL_DEVICE_NO_POOLS);
  options.pinned_limit = kMiB;  // The least, which makes a chunk 64 KiB.
  TRY(*this, tl_device_open(&options, device.out()));
  opened_ = true;
  MakeQueues();
}

void Trial::MakeQueues() {
  q1 = q1 ? q1 : NewQueue();
  q2 = q2 ? q2 : NewQueue();
  unordered = unordered ? unordered : NewQueue(TL_QUEUE_OUT_OF_ORDER);
}

void Trial::Perform(void (*step)(Trial &)) {
  try {
    step(*this);
  } catch (const Refused &) {
    // Parked work may wait for signals that the step never got to.
    aborted_ = true;
    for (tl_semaphore *semaphore : semaphores_) {
      EXPECT_OK(tl_semaphore_fail(semaphore, TL_ABORTED, "the step was refused"));
    }
  }
  Settle();
}

void Trial::Close() {
  queues_.clear();
  device.reset();
  for (const Callback &callback : callbacks_) {
    EXPECT_EQ(callback.calls, callback.expected_calls);
    EXPECT_TRUE(callback.status == TL_OK || IsExplained(callback.status))
        << "a callback got " << tl_status_name(callback.status);
  }
  semaphores_.clear();
}

bool Trial::IsExplained(tl_status status) const {
  // A step that is refused fails its semaphores, and drops lists whose allocs other work awaits.
  if (status == TL_ABORTED || status == TL_CANCELLED) {
    return aborted_;
  }
  if (status == TL_UNAVAILABLE) {
    return !opened_ && fault_.kind == Fault::kFailedCall;
  }
  return fault_.Explains(status);
}

bool Trial::Note(tl_status status, const char *call) {
  if (status == TL_OK) {
    return true;
  }
  const std::string message = tl_last_error();
  ++errors_;
  EXPECT_TRUE(IsExplained(status) && (!recovered_ || fault_.kind == Fault::kLostDevice) &&
              !message.empty())
      << call << " gave " << tl_status_name(status) << (recovered_ ? " after recovery: " : ": ")
      << message;
  return false;
}

void Trial::Try(tl_status status, const char *call) {
  if (!Note(status, call)) {
    throw Refused();
  }
}

tl_queue *Trial::NewQueue(uint32_t flags) {
  auto options = Sized<tl_queue_options>();
  options.flags = flags;
  Queue queue;
  TRY(*this, tl_queue_create(device, &options, queue.out()));
  return queues_.emplace_back(std::move(queue));
}

tl_semaphore *Trial::NewSemaphore() {
  Semaphore semaphore;
  TRY(*this, tl_semaphore_create(device, nullptr, semaphore.out()));
  return semaphores_.emplace_back(std::move(semaphore));
}

Bytes &Trial::Keep(Bytes bytes) { return kept_.emplace_back(std::move(bytes)); }

Trial::OwnedList Trial::NewList() {
  OwnedList list;
  TRY(*this, tl_list_create(device, list.out()));
  return list;
}

Buffer Trial::Alloc(tl_queue *queue, uint64_t size) {
  Buffer buffer;
  TRY(*this, tl_queue_alloc(queue, nullptr, size, buffer.out()));
  return buffer;
}

Buffer Trial::Alloc(tl_list *list, uint64_t size) {
  Buffer buffer;
  TRY(*this, tl_list_alloc(list, nullptr, size, buffer.out()));
  return buffer;
}

void Trial::Fill(tl_list *list, tl_buffer *target, float value) {
  TRY(*this, tl_list_fill(list, target, 0, tl_buffer_size(target), &value, sizeof value));
}

void Trial::Submit(tl_queue *queue, tl_list *list, const Points &waits, const Points &signals) {
  TRY(*this, TrySubmit(queue, list, waits, signals));
}

void Trial::Expect(tl_queue *queue, const Points &waits, tl_buffer *buffer, Bytes expected) {
  Result &result = results_.emplace_back();
  result.actual = Filled(expected.size(), 0xee);
  result.expected = std::move(expected);
  TRY(*this, tl_semaphore_create(device, nullptr, result.ready.out()));
  const OwnedList list = NewList();
  TRY(*this, tl_list_download(list, result.actual.data(), buffer, 0, result.actual.size()));
  Submit(queue, list, waits, {{result.ready, 1}});
  result.submitted = true;
}

void Trial::Notify(tl_point point) {
  const tl_callback count = [](void *user_data, tl_status status, const char *) {
    auto *callback = static_cast<Callback *>(user_data);
    callback->status = status;
    ++callback->calls;
  };
  Callback &callback = callbacks_.emplace_back();
  TRY(*this, tl_semaphore_notify(point.semaphore, point.value, count, &callback));
  callback.expected_calls = 1;
}

void Trial::Settle() {
  for (const Result &result : results_) {
    if (result.submitted && Note(tl_semaphore_wait(result.ready, 1, kTimeout), "a result's wait")) {
      EXPECT_BYTES(result.actual, result.expected);
    }
  }
  // A fault may make a finish itself fail, before the work has ended. It fires only once.
  for (bool fired = false, again = true; again; again = fired != fault_.Fired()) {
    fired = fault_.Fired();
    for (tl_queue *queue : queues_) {
      Note(tl_queue_finish(queue, kTimeout), "tl_queue_finish");
    }
    for (tl_queue *queue : queues_) {
      Note(tl_queue_take_error(queue), "tl_queue_take_error");
    }
    recovered_ = fired;
  }
  results_.clear();
}

}  // namespace tl::test
