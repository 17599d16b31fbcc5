// Owning handles, and short forms of the calls that a test expects to succeed. Those end the test
// when they fail; to check a refusal, call the C function.
#ifndef TESTS_SUPPORT_OBJECTS_H_
#define TESTS_SUPPORT_OBJECTS_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/data.h"
#include "tideline/emulator.h"
#include "tideline/tideline.h"

namespace tl::test {

constexpr uint64_t kMillisecond = 1'000'000;
constexpr uint64_t kSlow = 3 * kMillisecond;

// A download of this size goes through the copy threads.
constexpr uint64_t kStaged = 65 * kKiB;

// Only a hang takes this long: 20 seconds, or TIDELINE_TEST_WAIT_SECONDS for a slow tool.
extern const uint64_t kTimeout;

// Converts to the raw pointer, so it goes straight into the C API.
template <typename T, void (*Release)(T *)>
class Handle {
 public:
  Handle() = default;
  Handle(Handle &&other) noexcept : pointer_(std::exchange(other.pointer_, nullptr)) {}
  Handle &operator=(Handle other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Handle() { reset(); }

  operator T *() const { return pointer_; }
  void reset() { Release(std::exchange(pointer_, nullptr)); }
  T **out() {
    reset();
    return &pointer_;
  }

 private:
  T *pointer_ = nullptr;
};

using Device = Handle<tl_device, tl_device_close>;
using Queue = Handle<tl_queue, tl_queue_release>;
using Semaphore = Handle<tl_semaphore, tl_semaphore_release>;
using Buffer = Handle<tl_buffer, tl_buffer_release>;
using Points = std::vector<tl_point>;

// Commands chain, and cover whole buffers: NewList().Slow().Fill(x, 7).Copy(y, x).
class List : public Handle<tl_list, tl_list_release> {
 public:
  explicit List(tl_device *device);

  Buffer Alloc(uint64_t size);
  List &Free(tl_buffer *buffer);
  List &Fill(tl_buffer *target, uint8_t value);
  List &Copy(tl_buffer *target, tl_buffer *source);
  List &Upload(tl_buffer *target, const Bytes &source);
  List &UploadBorrowed(tl_buffer *target, const Bytes &source);
  List &Download(Bytes &target, tl_buffer *source);  // Resizes `target`.
  List &Matmul(const tl_matmul &matmul);
  List &Experts(const tl_experts &layer);
  List &Slow();  // Work that is still running when the next few calls are made.
};

// A zeroed struct with its struct_size set.
template <typename T>
T Sized() {
  T value{};
  value.struct_size = sizeof value;
  return value;
}

Queue MakeQueue(tl_device *device, uint32_t flags = 0, const char *label = nullptr);
Semaphore MakeSemaphore(tl_device *device, uint64_t value = 0, const char *label = nullptr);
Buffer Alloc(tl_queue *queue, uint64_t size);
void Free(tl_queue *queue, tl_buffer *buffer);

[[nodiscard]] tl_status TrySubmit(tl_queue *queue, tl_list *list, const Points &waits = {},
                                  const Points &signals = {});
void Submit(tl_queue *queue, tl_list *list, const Points &waits = {}, const Points &signals = {});
void Finish(tl_queue *queue);
void Execute(tl_queue *queue, tl_list *list);  // Submits and finishes.

void Signal(tl_semaphore *semaphore, uint64_t value);
void Wait(tl_semaphore *semaphore, uint64_t value);
uint64_t Value(tl_semaphore *semaphore);
uint64_t Address(tl_buffer *buffer);
tl_status AddressStatus(tl_buffer *buffer);

tl_device_info Info(tl_device *device);
tl_pool_stats Stats(tl_device *device);
tl_queue_counters Counters(tl_queue *queue);
tl_emulator_ledger Ledger(uint32_t ordinal = 0);

// For what a thread of the library does in its own time. False if it is not so within kTimeout.
bool Eventually(const std::function<bool()> &condition);

// Keeps an emulated queue's stream from running until Release() or the end of the scope.
class Hold {
 public:
  explicit Hold(tl_queue *queue);
  Hold(const Hold &) = delete;
  Hold &operator=(const Hold &) = delete;
  ~Hold() { Release(); }

  void Release();

 private:
  void *stream_;
};

// Sets an environment variable, or with NULL removes it, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char *name, const char *value);
  ScopedVariable(const ScopedVariable &) = delete;
  ScopedVariable &operator=(const ScopedVariable &) = delete;
  ~ScopedVariable();

 private:
  const char *name_;
  std::optional<std::string> previous_;
};

}  // namespace tl::test

#endif  // TESTS_SUPPORT_OBJECTS_H_
