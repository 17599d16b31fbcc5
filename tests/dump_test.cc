#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <thread>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

constexpr char kRoots[] = "Waits that nothing submitted can satisfy:\n";
constexpr char kStuck[] = "Waits that are stuck behind those:\n";

std::string DumpText() {
  std::string text(64 * kKiB, '?');
  size_t length = 0;
  REQUIRE_OK(tl_dump_waits(text.data(), text.size(), &length));
  EXPECT_LT(length, text.size());
  text.resize(length);
  return text;
}

// The indented lines under a heading.
std::string Section(const std::string &heading, const std::string &text = DumpText()) {
  const size_t at = text.find(heading);
  if (at == std::string::npos) {
    return "";
  }
  size_t end = at + heading.size();
  while (end < text.size() && text[end] == ' ') {
    end = text.find('\n', end) + 1;
  }
  return text.substr(at + heading.size(), end - at - heading.size());
}

testing::AssertionResult Says(const std::string &fragment, const std::string &text = DumpText()) {
  return text.find(fragment) != std::string::npos ? testing::AssertionSuccess()
                                                  : testing::AssertionFailure()
                                                        << "no \"" << fragment << "\" in:\n"
                                                        << text;
}

testing::AssertionResult ComesToSay(const std::string &fragment) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(kTimeout);
  while (!Says(fragment) && std::chrono::steady_clock::now() < end) {
    std::this_thread::yield();
  }
  return Says(fragment);
}

void SubmitAs(const char *label, tl_queue *queue, const Points &waits, const Points &signals = {}) {
  const tl_submission submission = {sizeof submission, label,          waits.data(),  waits.size(),
                                    nullptr,           signals.data(), signals.size()};
  REQUIRE_OK(tl_queue_submit(queue, &submission));
}

// The dump covers every open device, so it would show what earlier cases left on idle GPUs.
class Dump : public DeviceTest {
 protected:
  Dump() { CloseIdleGpus(); }
};
TL_INSTANTIATE(Dump, kOnEmulator | kWithPools);

TEST_P(Dump, OfFinishedWorkIsEmpty) {
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Finish(q1);
  EXPECT_TRUE(ComesToSay("Nothing waits.\n"));
}

TEST_P(Dump, IsCutLikeSnprintf) {
  Submit(q1, nullptr, {{s, 1}});
  const std::string whole = DumpText();
  size_t length = 0;
  ASSERT_OK(tl_dump_waits(nullptr, 0, &length));
  EXPECT_EQ(length, whole.size());
  for (size_t capacity = 1; capacity <= whole.size() + 1; ++capacity) {
    std::string text(capacity + 1, '?');
    ASSERT_OK(tl_dump_waits(text.data(), capacity, nullptr));
    ASSERT_EQ(text, whole.substr(0, capacity - 1) + '\0' + '?');
  }
  EXPECT_ERROR(tl_dump_waits(nullptr, 1, &length), TL_INVALID_ARGUMENT, "text");
}

TEST_P(Dump, PutsAMissingSignalBeforeWhatItHoldsUp) {
  Signal(s, 3);
  SubmitAs("sample", q1, {{t, 1}, {s, 2}});
  SubmitAs("decode", q2, {{s, 5}}, {{t, 1}});
  SubmitAs("too low", q2, {}, {{s, 4}});
  EXPECT_EQ(
      DumpText(),
      "Waits that nothing submitted can satisfy:\n"
      "  #0 'decode' on 'q2' waits for 's' >= 5 (at 3): no submitted signal is that high\n"
      "Waits that are stuck behind those:\n"
      "  #0 'sample' on 'q1' waits for 't' >= 1 (at 0): to be signalled by #0 'decode' on "
      "'q2', which is stuck\n"
      "Queue 'q1' (in order, device 0):\n"
      "  #0 'sample' is parked\n"
      "    waits for 't' >= 1 (at 0): to be signalled by #0 'decode' on 'q2', which is stuck\n"
      "Queue 'q2' (in order, device 0):\n"
      "  #0 'decode' is parked\n"
      "    waits for 's' >= 5 (at 3): no submitted signal is that high\n"
      "  #1 'too low' is parked behind #0 'decode'\n");
}

TEST_P(Dump, FindsACycleAcrossDevicesAndLeavesOutWhatOnlyFollowsIt) {
  Device other;
  ASSERT_OK(tl_device_open(&options, other.out()));
  Queue far = MakeQueue(other, 0, "far");
  Submit(q1, nullptr, {{t, 1}});
  Submit(q2, nullptr, {{s, 1}}, {{t, 1}});
  Submit(far, nullptr, {{t, 1}}, {{s, 2}});
  EXPECT_EQ(Section(kRoots),
            "  #0 on 'q2' waits for 's' >= 1 (at 0): to be signalled by #0 on 'far', which waits "
            "for it in a cycle\n"
            "  #0 on 'far' waits for 't' >= 1 (at 0): to be signalled by #0 on 'q2', which waits "
            "for it in a cycle\n");
  EXPECT_TRUE(Says("#0 on 'q1' waits for 't'", Section(kStuck)));
}

TEST_P(Dump, FindsASignalBehindItsWaiter) {
  Submit(q1, nullptr, {{s, 1}});
  Submit(q1, nullptr);
  Submit(q1, nullptr, {}, {{s, 1}});
  Submit(q2, nullptr, {{t, 1}}, {{t, 2}});
  EXPECT_EQ(Section(kRoots),
            "  #0 on 'q1' waits for 's' >= 1 (at 0): to be signalled by #2 on 'q1', which is "
            "behind it on its in-order queue\n"
            "  #0 on 'q2' waits for 't' >= 1 (at 0): to be signalled by #0 on 'q2', which is the "
            "waiter itself\n");
}

TEST_P(Dump, KnowsThatAnOutOfOrderQueueHoldsNothingBack) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER, "any");
  Submit(queue, nullptr, {{s, 1}});
  Submit(queue, nullptr, {{t, 1}}, {{s, 1}});
  EXPECT_EQ(Section(kRoots),
            "  #1 on 'any' waits for 't' >= 1 (at 0): no submitted signal is that high\n");
  EXPECT_TRUE(Says("  #1 is parked\n", Section("Queue 'any' (out of order, device 0):\n")));
}

TEST_P(Dump, FollowsABufferToItsAlloc) {
  List allocs = NewList();
  Buffer x = allocs.Alloc(48);
  Submit(q1, NewList().Fill(x, 1));
  EXPECT_EQ(Section(kRoots),
            "  #0 on 'q1' waits for the buffer of 48 bytes: its alloc has not been submitted\n");
  ASSERT_OK(tl_buffer_set_label(x, "kv"));
  Submit(q2, allocs, {{s, 1}});
  EXPECT_EQ(
      Section(kStuck),
      "  #0 on 'q1' waits for the buffer 'kv' of 48 bytes: to be allocated by #0 on 'q2', which is "
      "stuck\n");
}

TEST_P(Dump, ListsThreadsCallbacksAndDescriptors) {
  int descriptor = -1;
  ASSERT_OK(tl_semaphore_open_fd(s, 2, &descriptor));
  ASSERT_OK(tl_semaphore_notify(
      s, 3, [](void *, tl_status, const char *) {}, nullptr));
  auto sleeper = std::async(std::launch::async, [&] { Wait(s, 1); });
  EXPECT_TRUE(ComesToSay("a host thread waits for 's' >= 1 (at 0): no submitted signal"));
  Signal(s, 1);
  sleeper.get();
  const std::string hosts = Section("On the host:\n");
  EXPECT_TRUE(Says("a descriptor waits for 's' >= 2 (at 1)", hosts));
  EXPECT_TRUE(Says("a callback waits for 's' >= 3 (at 1)", hosts));
  EXPECT_FALSE(Says("a host thread", hosts));
  close(descriptor);
}

TEST_P(Dump, CountsEveryWaiterOfASemaphore) {
  for (uint64_t i = 0; i < 211; ++i) {
    ASSERT_OK(tl_semaphore_notify(
        s, 1 + i * 89 % 211, [](void *, tl_status, const char *) {}, nullptr));
  }
  for (uint64_t value = 1; value < 190; value += 13) {
    Signal(s, value);
    EXPECT_TRUE(Says("... and " + std::to_string(211 - 16 - value) + " more waits\n"));
  }
}

TEST_P(Dump, ShowsAQueuesErrorAndEscapesControlCharacters) {
  Queue queue = MakeQueue(device, 0, "a\nb\x1b[2J\xc2\x9b\xc3\xa9");
  Submit(queue, nullptr, {{s, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "two\nlines"));
  EXPECT_EQ(DumpText(),
            "Queue 'a\\x0ab\\x1b[2J\\u009b\xc3\xa9' (in order, device 0):\n"
            "  holds an error, which fails all later work: two\\x0alines\n");
}

TEST_P(Dump, CutsALongChainAndKeepsItsRoot) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER, "chain");
  for (uint64_t i = 5000; i > 0; --i) {
    Submit(queue, nullptr, {{s, i}}, {{s, i + 1}});
  }
  Submit(q1, nullptr, {{t, 1}}, {{s, 1}});
  const std::string text = DumpText();
  EXPECT_EQ(Section(kRoots, text),
            "  #0 on 'q1' waits for 't' >= 1 (at 0): no submitted signal is that high\n");
  EXPECT_TRUE(Says("... and 4984 more waits\n", text));
  EXPECT_TRUE(Says("... and 4992 more parked\n", text));
  EXPECT_LT(std::count(text.begin(), text.end(), '\n'), 50);
}

TEST_P(Dump, IsSafeBesideOtherCalls) {
  auto work = std::async(std::launch::async, [&] {
    for (int round = 0; round < (mode().gpu ? 2 : 10); ++round) {
      Device other;
      REQUIRE_OK(tl_device_open(&options, other.out()));
      Queue far = MakeQueue(other), near = MakeQueue(device);
      Semaphore u = MakeSemaphore(other);
      for (uint64_t i = 1; i < 15; i += 3) {
        List allocs(other);
        Buffer x = allocs.Alloc(64);
        Bytes seen;
        Submit(far, allocs.Fill(x, 7), {{u, i + 1}});
        Submit(far, List(other).Download(seen, x), {}, {{u, i + 2}});
        Submit(near, nullptr, {{u, i}}, {{u, i + 1}});
        Signal(u, i);
        Wait(u, i + 2);
        EXPECT_BYTES(seen, Filled(64, 7));
      }
      Submit(far, nullptr, {{u, 99}});
    }
  });
  while (work.wait_for(std::chrono::microseconds(50)) != std::future_status::ready) {
    EXPECT_EQ(DumpText().back(), '\n');
  }
  work.get();
}

using HeldDump = Dump;
TL_INSTANTIATE(HeldDump, kOnEmulator | kAsync | kWithPools);

TEST_P(HeldDump, BlamesNothingThatRunningWorkWillSatisfy) {
  Buffer x = Alloc(q2, kStaged);
  Semaphore u = MakeSemaphore(device, 0, "u");
  Queue q3 = MakeQueue(device, 0, "q3");
  Bytes seen;
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 2}});
  Submit(q2, NewList().Fill(x, 1).Download(seen, x), {{s, 1}}, {{t, 1}});
  Submit(q3, nullptr, {{t, 1}}, {{u, 1}});
  Submit(q1, nullptr, {{u, 1}}, {{s, 3}});
  EXPECT_EQ(DumpText(),
            "Queue 'q1' (in order, device 0):\n"
            "  #0 is issued\n"
            "  #1 is parked\n"
            "    waits for 'u' >= 1 (at 0): to be signalled by #0 on 'q3'\n"
            "Queue 'q2' (in order, device 0):\n"
            "  #0 is transferring\n"
            "    waits for 's' >= 1 (at 0): to be signalled by #0 on 'q1'\n"
            "Queue 'q3' (in order, device 0):\n"
            "  #0 is parked\n"
            "    waits for 't' >= 1 (at 0): to be signalled by #0 on 'q2'\n");
  hold.Release();
  Wait(s, 3);
}

TEST_P(HeldDump, ReturnsWhileAThreadIsBlockedInTheDriver) {
  List flood = NewList();
  for (int i = 0; i < 16500; ++i) {
    ASSERT_OK(tl_list_delay(flood, 1));
  }
  Submit(q2, nullptr, {{t, 1}});
  Hold hold(q1);
  auto submitter = std::async(std::launch::async, [&] { Submit(q1, flood); });
  EXPECT_OK(tl_emulator_await_blocked(1, kTimeout));
  const uint64_t calls = tl_emulator_call_count(nullptr);
  const std::string text = DumpText();
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
  EXPECT_TRUE(Says("Locked queues: 1.", text));
  EXPECT_TRUE(Says("Queue 'q1' (in order, device 0):\n  is locked by a thread", text));
  EXPECT_TRUE(Says("#0 on 'q2' waits for 't' >= 1", text));
  EXPECT_OK(tl_emulator_lose_device(0));  // Quicker than running it all.
  submitter.get();
}

}  // namespace
}  // namespace tl::test
