// A fixture that drives the emulator's table directly. A test fails on any finding it did not take.
#ifndef TESTS_EMULATOR_MACHINE_H_
#define TESTS_EMULATOR_MACHINE_H_

#include <cuda.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tests/shim/emulator/shim.h"
#include "tideline/emulator.h"

// cuda.h gives the signature, and the table the code.
#define CU(symbol) reinterpret_cast<decltype(&(symbol))>(shim_emulator_entry(#symbol))
#define OK(result) EXPECT_EQ(static_cast<int>(result), 0)

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kPatience = 30000000000;
constexpr size_t kSize = 4096;

class Machine : public testing::Test {
 protected:
  void SetUp() override {
    for (const char *name : {"PROFILE", "SCHEDULE", "SEED", "REPORT"}) {
      unsetenv((std::string("TIDELINE_EMULATOR_") + name).c_str());
    }
    Open({});
  }

  void TearDown() override {
    Close();
    ExpectClean();
  }

  // Starts a machine with two streams, a kernel, device memory and pinned memory.
  void Open(tl_emulator_options options) {
    Close();
    ExpectClean();
    options.struct_size = sizeof options;
    ASSERT_EQ(tl_emulator_reset(&options), TL_OK) << tl_last_error();
    OK(CU(cuInit)(0));
    OK(CU(cuDevicePrimaryCtxRetain)(&context, 0));
    OK(CU(cuCtxPushCurrent)(context));
    a = Stream("a");
    b = Stream("b");
    OK(CU(cuModuleLoadDataEx)(&module, "", 0, nullptr, nullptr));
    touch = Function("touch", SHIM_TOUCH);
    OK(CU(cuMemAlloc)(&memory, kSize));
    OK(CU(cuMemHostRegister)(pinned, kSize, 0));
  }

  void Close() {
    if (!context) {
      return;
    }
    for (CUstream stream : streams) {
      tl_emulator_release_stream(stream);
      CU(cuStreamSynchronize)(stream);
      CU(cuStreamDestroy)(stream);
    }
    for (; !cleanups.empty(); cleanups.pop_back()) {
      cleanups.back()();
    }
    streams.clear();
    CU(cuMemHostUnregister)(pinned);
    CU(cuMemFree)(memory);
    CU(cuModuleUnload)(module);
    OK(CU(cuCtxPopCurrent)(nullptr));
    OK(CU(cuDevicePrimaryCtxRelease)(0));
    context = nullptr;
  }

  CUstream Stream(const char *name) {
    CUstream stream = nullptr;
    OK(CU(cuStreamCreateWithPriority)(&stream, CU_STREAM_NON_BLOCKING, 0));
    OK(tl_emulator_name_stream(stream, name));
    streams.push_back(stream);
    return stream;
  }

  CUevent Event() {
    CUevent event = nullptr;
    OK(CU(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    cleanups.emplace_back([event] { CU(cuEventDestroy)(event); });
    return event;
  }

  CUevent Record(CUstream stream) {
    CUevent event = Event();
    OK(CU(cuEventRecord)(event, stream));
    return event;
  }

  static CUresult CreatePool(CUmemoryPool *pool, size_t max_size = 0) {
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.maxSize = max_size;
    return CU(cuMemPoolCreate)(pool, &properties);
  }

  CUmemoryPool Pool(size_t max_size = 0) {
    CUmemoryPool pool = nullptr;
    OK(CreatePool(&pool, max_size));
    cleanups.emplace_back([pool] { CU(cuMemPoolDestroy)(pool); });
    return pool;
  }

  CUfunction Function(const char *name, shim_twin twin) {
    CUfunction function = nullptr;
    OK(CU(cuModuleGetFunction)(&function, module, name));
    OK(shim_emulator_attach(function, twin));
    return function;
  }

  static CUdeviceptr Alloc(CUmemoryPool pool, CUstream stream, size_t size = kSize) {
    CUdeviceptr address = 0;
    OK(CU(cuMemAllocFromPoolAsync)(&address, size, pool, stream));
    return address;
  }

  static CUresult Launch(CUfunction function, CUstream stream, void *parameter) {
    return CU(cuLaunchKernel)(function, 1, 1, 1, 32, 1, 1, 0, stream, &parameter, nullptr);
  }

  void Touch(CUstream stream, shim_touch job) { OK(Launch(touch, stream, &job)); }
  void Write(CUstream stream, uint64_t address, uint64_t size = kSize, uint8_t value = 1) {
    Touch(stream, {address, size, 1, 0, true, value});
  }
  void Read(CUstream stream, uint64_t address, uint64_t size = kSize) {
    Touch(stream, {address, size, 1, 0, false, 0});
  }

  static uint64_t PointerAttribute(CUdeviceptr address, CUpointer_attribute attribute) {
    uint64_t value = 0;
    void *out = &value;
    OK(CU(cuPointerGetAttributes)(1, &attribute, &out, address));
    return value;
  }

  void Order(CUstream first, CUstream then) { OK(CU(cuStreamWaitEvent)(then, Record(first), 0)); }
  static void Sync(CUstream stream) { OK(CU(cuStreamSynchronize)(stream)); }

  static tl_emulator_ledger Ledger(uint32_t ordinal = 0) {
    tl_emulator_ledger ledger = {};
    ledger.struct_size = sizeof ledger;
    OK(tl_emulator_get_ledger(ordinal, &ledger));
    return ledger;
  }

  // Lets all work run, and orders nothing: this makes the timing of a faulty program harmless.
  static void Settle() {
    while (Ledger().queued_operations) {
      std::this_thread::yield();
    }
  }

  // Starts `call` on a thread with the context current, and returns once it has blocked.
  std::thread Blocked(const std::function<void()> &call, uint32_t count = 1) {
    std::thread thread([this, call] {
      OK(CU(cuCtxPushCurrent)(context));
      call();
    });
    OK(tl_emulator_await_blocked(count, kPatience));
    return thread;
  }

  // Empties the log, and gives it as lines of "KIND: message".
  static std::string TakeFindings() {
    std::string text;
    tl_emulator_finding finding = {};
    finding.struct_size = sizeof finding;
    for (uint64_t i = 0; tl_emulator_get_finding(i, &finding) == TL_OK; i++) {
      text += std::string(tl_emulator_finding_name(finding.kind)) + ": " + finding.message + "\n";
    }
    tl_emulator_clear_findings();
    return text;
  }

  static void ExpectClean() { EXPECT_EQ(TakeFindings(), ""); }

  // Takes the log, which must hold one finding, of this kind and with these words.
  static void ExpectFinding(const std::string &kind,
                            std::initializer_list<const char *> words = {}) {
    const uint64_t count = tl_emulator_finding_count();
    const std::string text = TakeFindings();
    EXPECT_EQ(count, 1u) << text;
    EXPECT_EQ(text.substr(0, kind.size() + 1), kind + ":") << text;
    for (const char *word : words) {
      EXPECT_NE(text.find(word), std::string::npos) << word << " is not in " << text;
    }
  }

  CUcontext context = nullptr;
  CUstream a = nullptr, b = nullptr;
  CUmodule module = nullptr;
  CUfunction touch = nullptr;
  CUdeviceptr memory = 0;
  uint8_t pinned[2 * kSize] = {};  // The second half is pageable.
  std::vector<CUstream> streams;
  std::vector<std::function<void()>> cleanups;
};

inline tl_emulator_options Options(tl_emulator_profile profile,
                                   tl_emulator_schedule schedule = TL_EMULATOR_EAGER,
                                   uint64_t seed = 0, uint64_t memory_bytes = 0) {
  return {sizeof(tl_emulator_options), profile, schedule, seed, memory_bytes,
          TL_EMULATOR_PREFETCH_DEFAULT};
}

#endif  // TESTS_EMULATOR_MACHINE_H_
