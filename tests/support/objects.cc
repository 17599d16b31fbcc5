#include "tests/support/objects.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "tests/support/status.h"

namespace tl::test {
namespace {

uint64_t WaitSeconds() noexcept {
  const char *given = std::getenv("TIDELINE_TEST_WAIT_SECONDS");
  if (!given) {
    return 20;
  }
  char *end = nullptr;
  const uint64_t seconds = std::strtoull(given, &end, 10);
  if (*end || seconds == 0 || seconds > 86'400) {
    std::fprintf(stderr, "TIDELINE_TEST_WAIT_SECONDS is '%s', and must be from 1 to 86400\n",
                 given);
    std::_Exit(2);
  }
  return seconds;
}

}  // namespace

const uint64_t kTimeout = WaitSeconds() * 1000 * kMillisecond;

List::List(tl_device *device) { REQUIRE_OK(tl_list_create(device, out())); }

Buffer List::Alloc(uint64_t size) {
  Buffer buffer;
  REQUIRE_OK(tl_list_alloc(*this, nullptr, size, buffer.out()));
  return buffer;
}

List &List::Free(tl_buffer *buffer) {
  REQUIRE_OK(tl_list_free(*this, buffer));
  return *this;
}

List &List::Fill(tl_buffer *target, uint8_t value) {
  REQUIRE_OK(tl_list_fill(*this, target, 0, tl_buffer_size(target), &value, 1));
  return *this;
}

List &List::Copy(tl_buffer *target, tl_buffer *source) {
  REQUIRE_OK(tl_list_copy(*this, target, 0, source, 0, tl_buffer_size(source)));
  return *this;
}

List &List::Upload(tl_buffer *target, const Bytes &source) {
  REQUIRE_OK(tl_list_upload(*this, target, 0, source.data(), source.size()));
  return *this;
}

List &List::UploadBorrowed(tl_buffer *target, const Bytes &source) {
  REQUIRE_OK(tl_list_upload_borrowed(*this, target, 0, source.data(), source.size()));
  return *this;
}

List &List::Download(Bytes &target, tl_buffer *source) {
  target.resize(tl_buffer_size(source));
  REQUIRE_OK(tl_list_download(*this, target.data(), source, 0, target.size()));
  return *this;
}

List &List::Matmul(const tl_matmul &matmul) {
  REQUIRE_OK(tl_list_matmul(*this, &matmul));
  return *this;
}

List &List::Experts(const tl_experts &layer) {
  REQUIRE_OK(tl_list_experts(*this, &layer));
  return *this;
}

List &List::Slow() {
  REQUIRE_OK(tl_list_delay(*this, kSlow));
  return *this;
}

Queue MakeQueue(tl_device *device, uint32_t flags, const char *label) {
  auto options = Sized<tl_queue_options>();
  options.flags = flags;
  options.label = label;
  Queue queue;
  REQUIRE_OK(tl_queue_create(device, &options, queue.out()));
  return queue;
}

Semaphore MakeSemaphore(tl_device *device, uint64_t value, const char *label) {
  auto options = Sized<tl_semaphore_options>();
  options.initial_value = value;
  options.label = label;
  Semaphore semaphore;
  REQUIRE_OK(tl_semaphore_create(device, &options, semaphore.out()));
  return semaphore;
}

Buffer Alloc(tl_queue *queue, uint64_t size) {
  Buffer buffer;
  REQUIRE_OK(tl_queue_alloc(queue, nullptr, size, buffer.out()));
  return buffer;
}

void Free(tl_queue *queue, tl_buffer *buffer) { REQUIRE_OK(tl_queue_free(queue, buffer)); }

tl_status TrySubmit(tl_queue *queue, tl_list *list, const Points &waits, const Points &signals) {
  auto submission = Sized<tl_submission>();
  submission.waits = waits.data();
  submission.wait_count = waits.size();
  submission.list = list;
  submission.signals = signals.data();
  submission.signal_count = signals.size();
  return tl_queue_submit(queue, &submission);
}

void Submit(tl_queue *queue, tl_list *list, const Points &waits, const Points &signals) {
  REQUIRE_OK(TrySubmit(queue, list, waits, signals));
}

void Finish(tl_queue *queue) { REQUIRE_OK(tl_queue_finish(queue, kTimeout)); }

void Execute(tl_queue *queue, tl_list *list) {
  Submit(queue, list);
  Finish(queue);
}

void Signal(tl_semaphore *semaphore, uint64_t value) {
  REQUIRE_OK(tl_semaphore_signal(semaphore, value));
}

void Wait(tl_semaphore *semaphore, uint64_t value) {
  REQUIRE_OK(tl_semaphore_wait(semaphore, value, kTimeout));
}

uint64_t Value(tl_semaphore *semaphore) {
  uint64_t value = 0;
  REQUIRE_OK(tl_semaphore_query(semaphore, &value));
  return value;
}

uint64_t Address(tl_buffer *buffer) {
  uint64_t address = 1;
  REQUIRE_OK(tl_buffer_address(buffer, &address));
  return address;
}

tl_status AddressStatus(tl_buffer *buffer) {
  uint64_t address = 0;
  return tl_buffer_address(buffer, &address);
}

tl_device_info Info(tl_device *device) {
  auto info = Sized<tl_device_info>();
  REQUIRE_OK(tl_device_get_info(device, &info));
  return info;
}

tl_pool_stats Stats(tl_device *device) {
  auto stats = Sized<tl_pool_stats>();
  REQUIRE_OK(tl_pool_get_stats(tl_device_pool(device), &stats));
  return stats;
}

tl_queue_counters Counters(tl_queue *queue) {
  auto counters = Sized<tl_queue_counters>();
  REQUIRE_OK(tl_queue_get_counters(queue, &counters));
  return counters;
}

tl_emulator_ledger Ledger(uint32_t ordinal) {
  auto ledger = Sized<tl_emulator_ledger>();
  REQUIRE_OK(tl_emulator_get_ledger(ordinal, &ledger));
  return ledger;
}

bool Eventually(const std::function<bool()> &condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(kTimeout);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) {
      return false;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

Hold::Hold(tl_queue *queue) : stream_(tl_queue_native_stream(queue)) {
  REQUIRE_OK(tl_emulator_hold_stream(stream_));
}

void Hold::Release() {
  if (stream_) {
    EXPECT_OK(tl_emulator_release_stream(std::exchange(stream_, nullptr)));
  }
}

static void SetVariable(const char *name, const char *value) {
  EXPECT_EQ(value ? setenv(name, value, 1) : unsetenv(name), 0) << name;
}

ScopedVariable::ScopedVariable(const char *name, const char *value) : name_(name) {
  if (const char *previous = std::getenv(name)) {
    previous_ = previous;
  }
  SetVariable(name, value);
}

ScopedVariable::~ScopedVariable() { SetVariable(name_, previous_ ? previous_->c_str() : nullptr); }

}  // namespace tl::test
