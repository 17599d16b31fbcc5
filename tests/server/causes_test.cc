// Mistakes are found, and errors name their causes.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/elastic.h"
#include "tests/support/reference.h"
#include "tideline/debug.h"

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

namespace tl::test {
namespace {

std::string Dump() {
  std::string text(1 << 16, 0);
  size_t length = 0;
  REQUIRE_OK(tl_dump_waits(text.data(), text.size(), &length));
  return text.substr(0, length);
}

tl_status Import(tl_device *device, tl_memory_kind kind, void *pointer, uint64_t size,
                 uint64_t flags = 0) {
  const tl_import import = {sizeof import, kind, 0, flags, pointer, size, nullptr, nullptr};
  return tl_buffer_import(device, &import, Buffer().out());
}

TL_SUITE(Findings, kOnEmulator | kAsync);

TEST_P(Findings, AMissingWaitIsOneFindingWithItsLabelsOnEveryTransferPath) {
  for (int path = 0; path < 12; ++path) {
    const Bytes sent(path % 2 ? 256 : kMiB);
    Bytes seen;
    const Buffer x = Alloc(q1, sent.size()), other = Alloc(q1, 16);
    ASSERT_OK(tl_buffer_set_label(x, "adapter"));
    Execute(q1, NewList().Fill(x, 0));
    Execute(q2, NewList().Fill(ViewOf(x, 0, 0), 0));
    List transfer = NewList(), use = NewList();
    transfer.Fill(other, 0);
    path / 2 % 3 == 0   ? transfer.Upload(x, sent)
    : path / 2 % 3 == 1 ? transfer.UploadBorrowed(x, sent)
                        : transfer.Download(seen, x);
    const tl_submission load = {sizeof load, "load", nullptr, 0, transfer, nullptr, 0};
    const tl_submission step = {sizeof step, "step", nullptr, 0, use.Fill(x, 1), nullptr, 0};
    // The two never run at once, so the timing is harmless and only the order is missing.
    tl_queue *first = path < 6 ? q1 : q2, *second = path < 6 ? q2 : q1;
    Hold hold(second);
    ASSERT_OK(tl_queue_submit(first, path < 6 ? &load : &step));
    ASSERT_OK(tl_queue_submit(second, path < 6 ? &step : &load));
    Finish(first);
    hold.Release();
    Finish(second);
    auto finding = Sized<tl_emulator_finding>();
    EXPECT_EQ(tl_emulator_finding_count(), 1U) << path;
    ASSERT_OK(tl_emulator_get_finding(0, &finding));
    EXPECT_HAS(finding.message, R"(submission "load", command 1, buffer "adapter")");
    EXPECT_HAS(finding.message, R"(submission "step", command 0)");
    tl_emulator_clear_findings();
  }
}

TEST_P(Findings, AFullDeviceListsThePoolsThatHoldItAsText) {
  machine.memory_bytes = 256 * kMiB;
  Reopen();
  const Pool weights = NewPool(device, 0, "weights\x1b[2J"), cache = NewElasticPool(device);
  const Buffer held[] = {AllocIn(weights, q1, 128 * kMiB), AllocIn(cache, q1, 64 * kMiB)};
  EXPECT_ERROR(tl_queue_alloc(q1, nullptr, 128 * kMiB, Buffer().out()), TL_OUT_OF_MEMORY, "weights",
               "stretchy");
  EXPECT_EQ(std::string(tl_last_error()).find('\x1b'), std::string::npos);
}

TEST_P(Findings, AreTextWhateverTheLabels) {
  const Queue odd = MakeQueue(device, 0, "a\n\x1b[2J");
  const Buffer x = BufferOf(Filled(16, 0));
  Hold hold(odd);
  Submit(odd, NewList().Fill(x, 1));
  Execute(q1, NewList().Fill(x, 2));
  hold.Release();
  Finish(odd);
  auto finding = Sized<tl_emulator_finding>();
  ASSERT_OK(tl_emulator_get_finding(0, &finding));
  EXPECT_HAS(finding.message, "\"a??[2J\"");
  tl_emulator_clear_findings();
}

TEST_P(Findings, AFailedTransferNamesItsSubmissionCommandAndBuffer) {
  for (int path = 0; path < 4; ++path) {
    Bytes host(path % 2 ? 256 : kMiB);
    const Buffer x = Alloc(q1, host.size());
    ASSERT_OK(tl_buffer_set_label(x, "keys"));
    List list = NewList();
    path < 2 ? list.Fill(x, 0).UploadBorrowed(x, host) : list.Fill(x, 0).Download(host, x);
    const tl_submission swap = {sizeof swap, "swap", nullptr, 0, list, nullptr, 0};
    ASSERT_OK(tl_emulator_fail_call(path < 2 ? "cuMemcpyHtoDAsync" : "cuMemcpyDtoHAsync", 1, 0));
    ASSERT_OK(tl_queue_submit(q1, &swap));
    EXPECT_ERROR(tl_queue_finish(q1, kTimeout), TL_DRIVER_ERROR,
                 "the submission 'swap': command 1, on the buffer 'keys'");
    EXPECT_STATUS(tl_queue_take_error(q1), TL_DRIVER_ERROR);
  }
}

TEST_P(Findings, AWakeOnAFullDeviceListsThePoolsThatHoldIt) {
  machine.memory_bytes = 256 * kMiB;
  Reopen();
  const Pool sleeper = NewElasticPool(device), hog = NewPool(device, 0, "hog");
  const Buffer kept = AllocIn(sleeper, q1, 128 * kMiB);
  ASSERT_OK(tl_pool_sleep(sleeper, TL_SLEEP_DISCARD));
  const Buffer most = AllocIn(hog, q1, 200 * kMiB);
  EXPECT_ERROR(tl_pool_wake(sleeper), TL_OUT_OF_MEMORY, "'hog'");
}

TEST_P(Findings, AnImageThatDoesNotLoadLeavesItsWorkToTheNextFamily) {
  constexpr int kNoBinaryForGpu = 209;
  for (const auto &[image, reason] :
       {std::pair(1, "gemv did not load"), {2, "hopper did not load"}}) {
    ASSERT_OK(tl_emulator_fail_call("cuModuleLoadDataEx", image, kNoBinaryForGpu));
    Device other;
    ASSERT_OK(tl_device_open(&options, other.out()));
    EXPECT_HAS(Info(other).kernels_reason, reason);
    const Queue queue = MakeQueue(other);
    const uint64_t m = image == 1 ? 1 : 9;  // So that the missing family would have had it.
    const Buffer a = Alloc(queue, m * 512), c = Alloc(queue, m * 4);
    tl_matmul matmul = tl_matmul_make(TL_BF16, m, 1, 256, a, a, c);
    matmul.b.layout = TL_TRANSPOSED;
    matmul.c.type = TL_F32;
    Bytes result;
    Execute(
        queue,
        List(other).Upload(a, Repeated(TL_BF16, m * 256, 1)).Matmul(matmul).Download(result, c));
    EXPECT_EQ(ToFloats(result), std::vector<float>(m, 256));
  }
}

TL_SUITE(Causes, kEveryMode);

TEST_P(Causes, TheDumpFollowsAParameterToItsAlloc) {
  List never = NewList(), step = NewList();
  const Buffer missing = never.Alloc(16);
  ASSERT_OK(tl_buffer_set_label(missing, "kv cache"));
  Buffer parameter;
  ASSERT_OK(tl_list_parameter(step, 16, parameter.out()));
  ASSERT_OK(tl_list_bind(step.Fill(parameter, 0), parameter, missing));
  Submit(q1, step);
  EXPECT_HAS(Dump(), "kv cache");
  Submit(q2, never);
  Finish(q1);
}

TEST_P(Causes, ARefusedSubmissionNamesItselfItsCommandAndItsBuffer) {
  const Pool pool = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, 16), other = Alloc(q1, 16);
  Buffer parameter;
  List list = NewList(), unbound = NewList();
  ASSERT_OK(tl_list_parameter(unbound, 16, parameter.out()));
  ASSERT_OK(tl_buffer_set_label(x, "keys"));
  ASSERT_OK(tl_buffer_set_label(parameter, "input"));
  tl_submission step = {sizeof step, "step", nullptr, 0, list.Fill(other, 0).Copy(other, x),
                        nullptr,     0};
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_DISCARD));
  EXPECT_ERROR(tl_queue_submit(q1, &step), TL_INVALID_STATE, "'step': command 1", "'keys'",
               "asleep");
  ASSERT_OK(tl_pool_wake(pool));
  Free(q1, x);
  EXPECT_ERROR(tl_queue_submit(q1, &step), TL_INVALID_STATE, "'step': command 1", "'keys'",
               "freed");
  step.list = unbound.Fill(parameter, 0);
  EXPECT_ERROR(tl_queue_submit(q1, &step), TL_INVALID_STATE, "'step'", "'input'", "not been bound");
}

TEST_P(Causes, ALabelThatIsNotTextIsShownAsText) {
  const Semaphore odd = MakeSemaphore(device, 0, "a\x9b[2J \xc2\x9b \xe2\x82 \xe2\x82\xac");
  EXPECT_ERROR(tl_semaphore_wait(odd, 1, 0), TL_TIMEOUT, "'a?[2J ?? ?? \xe2\x82\xac'");
}

TEST_P(Causes, AReservedFieldMustBeZero) {
  options.reserved = 1;
  EXPECT_ERROR(tl_device_open(&options, Device().out()), TL_INVALID_ARGUMENT, "reserved");
  options.reserved = 0;
  tl_matmul matmul = tl_matmul_make(TL_F32, 0, 0, 0, nullptr, nullptr, nullptr);
  for (uint32_t *field :
       {&matmul.bias.reserved, &matmul.gate.reserved, &matmul.a_scales.reserved}) {
    *field = 1;
    EXPECT_ERROR(tl_list_matmul(NewList(), &matmul), TL_INVALID_ARGUMENT, "reserved");
    *field = 0;
  }
}

TEST_P(Causes, AnImportThatWouldLoseTheDeviceIsRefused) {
  const Pool pool = NewElasticPool(device);
  const Buffer growable = Growable(pool, q1, 4 * kPage, kPage);
  EXPECT_ERROR(Import(device, TL_MEMORY_IMPORTED_DEVICE,
                      reinterpret_cast<void *>(Address(growable)), 2 * kPage),
               TL_INVALID_ARGUMENT, "import");
  void *mapping = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_ERROR(Import(device, TL_MEMORY_IMPORTED_HOST, mapping, 4096), TL_INVALID_ARGUMENT,
               "TL_IMPORT_READ_ONLY");
  munmap(mapping, 4096);
}

TL_SUITE(Forks, kOnEmulator | kAsync);

TEST_P(Forks, AChildCanReleaseAndExitAndNothingElse) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a sanitizer cannot follow a child of several threads to its exit";
#endif
  const std::string path = testing::TempDir() + "/forked.csv";
  Pool pool = NewPool(device);
  ASSERT_OK(tl_pool_start_trace(pool, path.c_str()));
  Buffer x = AllocIn(pool, q1, 16);
  ASSERT_EQ(std::fflush(stdout), 0);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = tl_queue_alloc(q1, pool, 16, Buffer().out()) != TL_OK &&
                         tl_semaphore_wait(s, 1, TL_FOREVER) != TL_OK &&
                         TrySubmit(q1, nullptr) != TL_OK &&
                         std::string(tl_last_error()).find("fork") != std::string::npos;
    x.reset();
    pool.reset();
    q1.reset();
    device.reset();
    std::exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  ASSERT_OK(tl_pool_stop_trace(pool));
  std::ifstream trace(path);
  EXPECT_EQ(std::count(std::istreambuf_iterator<char>(trace), {}, '\n'), 2);
}

// A device that a callback closes leaves a thread that nobody has joined.
TEST(ForksWithNoDevice, AChildStartsThreadsOfItsOwn) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a sanitizer cannot follow a child of several threads to its exit";
#endif
  const auto close_in_a_callback = [] {
    auto options = Sized<tl_device_options>();
    options.driver = TL_DRIVER_EMULATOR;
    tl_device *device = nullptr;
    tl_semaphore *semaphore = nullptr;
    REQUIRE_OK(tl_device_open(&options, &device));
    REQUIRE_OK(tl_semaphore_create(device, nullptr, &semaphore));
    const auto close = [](void *own, tl_status, const char *) {
      tl_device_close(static_cast<tl_device *>(own));
    };
    REQUIRE_OK(tl_semaphore_notify(semaphore, 1, close, device));
    tl_semaphore_release(semaphore);
    return Eventually([] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) == 1;
    });
  };
  // In a process of its own, since other tests leave threads behind.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        const pid_t child = close_in_a_callback() ? fork() : -1;
        if (child == 0) {
          _exit(close_in_a_callback() && close_in_a_callback() ? 0 : 1);
        }
        int status = -1;
        _exit(child > 0 && waitpid(child, &status, 0) == child && status == 0 ? 0 : 1);
      },
      testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tl::test
