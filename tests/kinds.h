// The fixture for memory kinds and imports.
#ifndef TESTS_KINDS_H_
#define TESTS_KINDS_H_

#include <sys/mman.h>

#include <atomic>
#include <functional>

#include "tests/support/pools.h"

namespace tl::test {

constexpr tl_memory_kind kHostVisible[] = {TL_MEMORY_HOST_SHARED, TL_MEMORY_PINNED_HOST};

template <typename T = uint8_t>
T *Map(tl_buffer *buffer) {
  void *pointer = nullptr;
  REQUIRE_OK(tl_buffer_map(buffer, &pointer));
  return static_cast<T *>(pointer);
}

inline Bytes Mapped(tl_buffer *buffer) {
  return {Map(buffer), Map(buffer) + tl_buffer_size(buffer)};
}

inline tl_import Range(tl_memory_kind kind, void *pointer, uint64_t size) {
  auto import = Sized<tl_import>();
  import.kind = kind;
  import.pointer = pointer;
  import.size = size;
  return import;
}

inline tl_import HostRange(void *pointer, uint64_t size) {
  return Range(TL_MEMORY_IMPORTED_HOST, pointer, size);
}

inline tl_import DeviceRange(uint64_t address, uint64_t size) {
  return Range(TL_MEMORY_IMPORTED_DEVICE, reinterpret_cast<void *>(address), size);
}

inline void CountRelease(void *count) {
  auto &releases = *static_cast<std::atomic<int> *>(count);
  ++releases;
}

class KindsTest : public DeviceTest {
 protected:
  // The host's memory and the callbacks' counter must outlive the imports.
  void TearDown() override {
    if (imported_) {
      device.reset();
    }
    DeviceTest::TearDown();
    munmap(host, kHostBytes);
  }

  void OnEveryProfile(const std::function<void()> &body) {
    if (mode().gpu) {
      return body();
    }
    for (const auto profile :
         {TL_EMULATOR_HOPPER, TL_EMULATOR_MAXWELL, TL_EMULATOR_WSL, TL_EMULATOR_TWO_DEVICES}) {
      SCOPED_TRACE(testing::Message() << "profile " << profile);
      machine.profile = profile;
      options.ordinal = profile == TL_EMULATOR_TWO_DEVICES;
      Reopen();
      body();
    }
  }

  tl_memory_info Query(tl_memory_kind kind, uint32_t usage = 0) const {
    auto info = Sized<tl_memory_info>();
    REQUIRE_OK(tl_device_query_memory(device, kind, usage, &info));
    return info;
  }

  bool HasManaged() const { return Query(TL_MEMORY_HOST_SHARED).properties & TL_PROPERTY_MANAGED; }

  Pool MakePool(tl_memory_kind kind, uint32_t flags = 0, uint64_t budget = 0) const {
    return NewPool(device, budget, nullptr, kind, flags);
  }

  Buffer From(tl_pool *pool, uint64_t size) const {
    Buffer buffer;
    REQUIRE_OK(tl_queue_alloc(q1, pool, size, buffer.out()));
    return buffer;
  }

  Buffer Floats(tl_pool *pool, uint64_t count, float value) const {
    Buffer buffer = From(pool, count * sizeof value);
    std::fill_n(Map<float>(buffer), count, value);
    return buffer;
  }

  tl_status TryImport(tl_import import, Buffer &out) {
    imported_ = true;
    if (!import.release) {
      import.release = CountRelease;
      import.release_data = &releases;
    }
    return tl_buffer_import(device, &import, out.out());
  }

  Buffer Import(const tl_import &import) {
    Buffer buffer;
    REQUIRE_OK(TryImport(import, buffer));
    return buffer;
  }

  void MultiplyForty() {
    const Pool pool = MakePool(TL_MEMORY_HOST_SHARED);
    const Buffer a = Floats(pool, 60 * 90, 1), b = Floats(pool, 90 * 80, 2);
    std::vector<Buffer> results;
    List list = NewList();
    for (int i = 0; i < 40; ++i) {
      list.Matmul(
          tl_matmul_make(TL_F32, 60, 80, 90, a, b, results.emplace_back(Floats(pool, 60 * 80, 0))));
    }
    Execute(q1, list);
    for (const Buffer &c : results) {
      EXPECT_BYTES(Mapped(c), FromFloats(std::vector<float>(60 * 80, 180)));
    }
  }

  static constexpr uint64_t kHostBytes = 64 * kKiB;
  uint8_t *const host = static_cast<uint8_t *>(
      mmap(nullptr, kHostBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::atomic<int> releases{0};

 private:
  bool imported_ = false;
};

}  // namespace tl::test

#endif  // TESTS_KINDS_H_
