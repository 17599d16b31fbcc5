#include <jansson.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <set>
#include <thread>

#include "tests/support/objects.h"
#include "tests/support/status.h"

// jemalloc resets its locks in the child of a fork, where ThreadSanitizer thinks them still held.
extern "C" const char *__tsan_default_suppressions() { return "mutex:libjemalloclocal\n"; }

namespace tl::test {
namespace {

using Strings = std::vector<std::string>;

// An event's members and arguments, as text.
struct Event {
  std::string operator[](const char *key) const { return values.count(key) ? values.at(key) : ""; }

  std::map<std::string, std::string> values;
  double start, end;
};

void Flatten(json_t *object, const std::string &prefix, Event &event) {
  const char *key = nullptr;
  json_t *value = nullptr;
  json_object_foreach(object, key, value) {
    event.values[prefix + key] = json_is_string(value) ? json_string_value(value)
                                                       : std::to_string(json_integer_value(value));
  }
}

// Reads a trace, and checks what a viewer needs: ranges nest, and a track's slices do not overlap.
// A range's first event gets its end, or -1, and the arguments that came with that.
struct Trace {
  explicit Trace(const std::string &path) {
    json_error_t error;
    json_t *root = json_load_file(path.c_str(), JSON_REJECT_DUPLICATES, &error);
    EXPECT_TRUE(json_is_array(root)) << error.text << " in line " << error.line;
    std::map<std::string, std::vector<size_t>> open;
    for (size_t i = 0; i < json_array_size(root); ++i) {
      json_t *item = json_array_get(root, i);
      Event event{{}, json_number_value(json_object_get(item, "ts")), -1};
      Flatten(item, "", event);
      Flatten(json_object_get(item, "args"), ".", event);
      const std::string phase = event["ph"];
      auto &stack = open[event["tid"] + ":" + event["id"]];
      if (phase == "B" || phase == "b") {
        stack.push_back(i);
      } else if (phase == "E" || phase == "e") {
        Event &first = events.at(stack.at(stack.size() - 1));
        first.end = event.start;
        first.values.merge(event.values);
        stack.pop_back();
      } else if (phase == "X") {
        event.end = event.start + json_number_value(json_object_get(item, "dur"));
        for (const Event &other : events) {
          EXPECT_TRUE(other["ph"] != "X" || other["tid"] != event["tid"] ||
                      other.end < event.start || event.end < other.start);
        }
      }
      events.push_back(event);
    }
    json_decref(root);
  }

  Strings All(const char *phase, const std::string &name, const char *key) const {
    Strings found;
    for (const Event &event : events) {
      if (event["ph"] == phase && event["name"] == name && event.values.count(key)) {
        found.push_back(event[key]);
      }
    }
    return found;
  }

  const Event &First(const std::string &name, const char *key = "name") const {
    for (const Event &event : events) {
      if (event[key] == name) {
        return event;
      }
    }
    throw std::runtime_error("the trace has no " + name);
  }

  std::vector<Event> events;
};

// Runs `body` in a new process, which exits normally after it. Gives its wait status.
int InChild(const std::function<void()> &body, pid_t *out_pid = nullptr) {
  fflush(nullptr);
  const pid_t pid = fork();
  if (pid == 0) {
    alarm(50);
    EXPECT_NO_THROW(body());
    exit(testing::Test::HasFailure());
  }
  int status = -1;
  waitpid(pid, &status, 0);
  if (out_pid) {
    *out_pid = pid;
  }
  return status;
}

Device Open(uint32_t ordinal = 0, uint64_t flags = 0) {
  auto options = Sized<tl_device_options>();
  options.driver = TL_DRIVER_EMULATOR;
  options.ordinal = ordinal;
  options.flags = flags;
  Device device;
  REQUIRE_OK(tl_device_open(&options, device.out()));
  return device;
}

void SubmitAs(const char *label, tl_queue *queue, tl_list *list, const Points &waits = {},
              const Points &signals = {}) {
  const tl_submission submission = {
      sizeof submission, label, waits.data(), waits.size(), list, signals.data(), signals.size()};
  REQUIRE_OK(tl_queue_submit(queue, &submission));
}

class Tracing : public testing::Test {
 protected:
  ~Tracing() override { unlink(path.c_str()); }

  const std::string stem = testing::TempDir() + "trace" + std::to_string(getpid());
  const std::string path = stem + ".json";
  ScopedVariable trace_{"TIDELINE_TRACE", path.c_str()};
  ScopedVariable report_{"TIDELINE_EMULATOR_REPORT", "abort"};
  ScopedVariable legacy_sync_{"TIDELINE_LEGACY_SYNC", nullptr};
};

TEST_F(Tracing, FollowsASubmissionFromParkedToCompleted) {
  ASSERT_EQ(0, InChild([] {
              Device device = Open();
              Queue copy = MakeQueue(device, 0, "copy"), compute = MakeQueue(device, 0, "compute");
              Semaphore s = MakeSemaphore(device, 0, "s"), t = MakeSemaphore(device, 0, "t");
              Hold hold(copy);
              SubmitAs("consumer", compute, List(device).Slow(), {{s, 1}}, {{t, 2}});
              SubmitAs("unsignalled", compute, List(device).Slow());
              SubmitAs("producer", copy, List(device).Slow(), {}, {{s, 1}});
              EXPECT_STATUS(tl_semaphore_wait(t, 2, kMillisecond), TL_TIMEOUT);
              hold.Release();
              Finish(compute);
            }));
  const Trace trace(path);
  const Event &submit = trace.First("submit consumer"), &issue = trace.First("issue consumer");
  const Event &parked = trace.First("parked on compute"), &run = trace.First("consumer");
  const Event &stream_wait = trace.First("wait s 1"), &host_wait = trace.First("wait t 2");
  EXPECT_EQ(submit[".waits"] + ", " + submit[".signals"], "s 1, t 2");
  EXPECT_EQ(trace.All("b", "parked on compute", ".for"),
            (Strings{"s 1", "earlier work of its queue"}));
  EXPECT_GT(parked.end, trace.First("submit producer").start);
  EXPECT_LE(parked.end, issue.start);
  EXPECT_EQ(host_wait[".status"], "TIMEOUT");
  EXPECT_GT(stream_wait.end, host_wait.end);
  EXPECT_GT(run.end, host_wait.end + 2 * kSlow / 1000.0);
  EXPECT_GT(trace.First("unsignalled").end, host_wait.end + 3 * kSlow / 1000.0);
  EXPECT_EQ(run[".submission"], submit[".submission"]);
  EXPECT_EQ(run["tid"], trace.First("queue compute", ".name")["tid"]);
  EXPECT_EQ(run["tid"], stream_wait["tid"]);
  EXPECT_EQ(trace.All("f", "submission", "id").size(), 3U);
  EXPECT_GT(trace.First("finish compute").end, 0);
}

TEST_F(Tracing, ShowsBatchesReplaysTransfersAndMemory) {
  ASSERT_EQ(0, InChild([] {
              Device device = Open();
              Queue queue = MakeQueue(device);
              Buffer a = Alloc(queue, 64), b = Alloc(queue, 64), c = Alloc(queue, 100);
              Bytes result;
              List list(device);
              list.Fill(a, 0).Matmul(tl_matmul_make(TL_F32, 2, 3, 4, a, a, b));
              list.Matmul(tl_matmul_make(TL_F32, 2, 3, 4, a, a, c)).Fill(a, 1).Fill(c, 1);
              for (int i = 0; i < 6; ++i) {
                Execute(queue, list);
              }
              Execute(queue, List(device).Download(result, c));
              Free(queue, c);
              Execute(queue, List(device).Download(result, Alloc(queue, kStaged)));
            }));
  const Trace trace(path);
  for (const char *name : {"matmuls", "replay"}) {
    EXPECT_EQ(trace.First(name)[".matmuls"] + " in " + trace.First(name)[".launches"], "2 in 1");
  }
  EXPECT_EQ(trace.First("matmuls")[".first"], "m 2, n 3, k 4, batch 1");
  EXPECT_EQ(trace.All("B", "matmuls", "ts").size() + trace.All("B", "replay", "ts").size(), 6U);
  EXPECT_EQ(trace.First("fill")[".bytes"], "64");
  EXPECT_EQ(trace.First("staged download")[".bytes"], std::to_string(kStaged));
  EXPECT_EQ(trace.All("C", "pool 1 (default)", ".allocated bytes"),
            (Strings{"64", "128", "228", "128", std::to_string(128 + kStaged), "128", "64", "0"}));
  const Strings slabs = trace.All("C", "pool 1 (default)", ".slab bytes");
  EXPECT_GE(std::stoull(slabs.at(0)), 228U);
  EXPECT_EQ(slabs.back(), "0");
}

// The second launch reads some operands before it waits, which no result on the emulator shows.
TEST_F(Tracing, ShowsThatWhatOneTokenReadsEarlyIsWrittenBeforeBothLaunches) {
  const auto order_after_writing = [&](tl_matrix tl_experts::*operand) {
    EXPECT_EQ(0, InChild([&] {
                Device device = Open();
                Queue queue = MakeQueue(device);
                Buffer zeros = Alloc(queue, 1024), output = Alloc(queue, 16),
                       written = Alloc(queue, 128);
                tl_experts layer = tl_experts_make(TL_BF16, 1, 8, 8, 1, 1);
                layer.input.buffer = layer.ids.buffer = layer.weights.buffer = zeros;
                layer.up.buffer = layer.down.buffer = zeros;
                layer.output.buffer = output;
                (layer.*operand).buffer = written;
                List list(device);
                list.Fill(zeros, 0).Matmul(tl_matmul_make(TL_BF16, 8, 8, 8, zeros, zeros, written));
                Execute(queue, list.Experts(layer));
              }));
    std::string order;
    for (const Event &event : Trace(path).events) {
      const std::string name = event["name"];
      order +=
          event["ph"] == "B" && (name == "matmuls" || name.find("token") == 0) ? name + ";" : "";
    }
    return order;
  };
  EXPECT_EQ(order_after_writing(&tl_experts::weights), "matmuls;token up;token down;");
  EXPECT_EQ(order_after_writing(&tl_experts::down), "matmuls;token up;token down;");
  EXPECT_EQ(order_after_writing(&tl_experts::output), "token up;matmuls;token down;");
}

TEST_F(Tracing, NamesCommandsThatHaveNoRanges) {
  ASSERT_EQ(0, InChild([] {
              Device device = Open(0, TL_DEVICE_ELASTIC);
              Queue queue = MakeQueue(device);
              Buffer cache;
              REQUIRE_OK(tl_queue_reserve(queue, nullptr, 1000, cache.out()));
              List list(device);
              REQUIRE_OK(tl_list_resize(list, cache, 300));
              auto native = Sized<tl_native>();
              native.function = [](const tl_native_call *) { return TL_OK; };
              REQUIRE_OK(tl_list_native(list, &native));
              Execute(queue, list.Free(list.Alloc(20)));
            }));
  const Trace trace(path);
  EXPECT_EQ(trace.First("resize")[".bytes"], "300");
  EXPECT_EQ(trace.First("native unlabelled")["ph"], "B");
  EXPECT_EQ(trace.First("alloc")[".bytes"] + trace.First("free")[".bytes"], "2020");
}

TEST_F(Tracing, EscapesLabelsAndErrors) {
  const std::string bad = "\xEF\xBF\xBD";
  const std::vector<std::pair<std::string, std::string>> labels = {
      {"\"quoted\" \\ %s\n\t\x01\x1F\x7F", "\"quoted\" \\ %s\n\t\x01\x1F\x7F"},
      {"\xC3\xA9\xE2\x82\xAC\xF0\x9F\x8C\x8A", "\xC3\xA9\xE2\x82\xAC\xF0\x9F\x8C\x8A"},
      {"stray\x80\xFF", "stray" + bad + bad},
      {"overlong\xC0\xA2", "overlong" + bad + bad},
      {"surrogate\xED\xA0\x80", "surrogate" + bad + bad + bad},
      {"beyond\xF4\x90\x80\x80", "beyond" + bad + bad + bad + bad},
      {"cut\xE2\x82", "cut" + bad + bad}};
  ASSERT_EQ(0, InChild([&] {
              Device device = Open();
              for (const auto &label : labels) {
                const char *text = label.first.c_str();
                Queue queue = MakeQueue(device, 0, text);
                Semaphore s = MakeSemaphore(device, 0, text);
                SubmitAs(text, queue, nullptr, Points(9, {s, UINT64_MAX}));
                EXPECT_OK(tl_semaphore_fail(s, TL_ABORTED, std::string(2000, '\x02').c_str()));
              }
            }));
  const Trace trace(path);
  for (const auto &label : labels) {
    const std::string &shown = label.second, waits = trace.First("submit " + shown)[".waits"];
    EXPECT_EQ(waits.find(shown + " 18446744073709551615, "), 0U);
    EXPECT_EQ(waits.substr(waits.size() - 10), "and 3 more");
    EXPECT_GT(trace.First("parked on " + shown).end, 0);
  }
  EXPECT_EQ(trace.All("i", "failed", ".error").size(), labels.size());
  EXPECT_EQ(trace.First("failed")[".error"].find('\x02'), std::string::npos);
}

TEST_F(Tracing, KeepsDevicesAndThreadsApart) {
  ScopedVariable profile("TIDELINE_EMULATOR_PROFILE", "two-devices");
  ASSERT_EQ(0, InChild([] {
              const auto work = [](uint32_t n) {
                Device device = Open(n % 2, n == 2 ? TL_DEVICE_LEGACY_SYNC : 0);
                Queue queue = MakeQueue(device);
                for (int i = 0; i < 100; ++i) {
                  Buffer x = Alloc(queue, 16);
                  SubmitAs(std::to_string(n).c_str(), queue, List(device).Fill(x, 1));
                }
              };
              std::thread threads[] = {std::thread(work, 0), std::thread(work, 1)};
              work(2);
              threads[0].join(), threads[1].join();
            }));
  const Trace trace(path);
  std::set<std::string> ids;
  for (const std::string n : {"0", "1", "2"}) {
    EXPECT_EQ(trace.All("X", n, "pid"), Strings(100, trace.First(n)["pid"]));
    EXPECT_EQ(trace.All("B", "issue " + n, "tid"), Strings(100, trace.First("submit " + n)["tid"]));
    ids.insert({trace.First(n)["pid"], trace.First(n)["tid"], trace.First("submit " + n)["tid"]});
  }
  EXPECT_EQ(ids.size(), 9U);
}

TEST_F(Tracing, IsWholeAfterAnExitWithNoClose) {
  ASSERT_EQ(0, InChild([] {
              Device device = Open();
              Semaphore s = MakeSemaphore(device, 0, "s");
              Signal(s, 1), Signal(s, 2);
              exit(0);
            }));
  EXPECT_GT(Trace(path).First("signal s 2").end, 0);
}

TEST_F(Tracing, ShowsWhatAKilledProcessWasWaitingFor) {
  const int status = InChild([] {
    Device device = Open();
    Semaphore s = MakeSemaphore(device, 0, "never");
    Submit(MakeQueue(device, 0, "stuck"), nullptr, {{s, 7}});
    std::thread waiter([&] { Wait(s, 8); });
    char dump[4096] = "";
    while (!strstr(dump, "a host thread")) {
      REQUIRE_OK(tl_dump_waits(dump, sizeof dump, nullptr));
    }
    raise(SIGKILL);
  });
  ASSERT_EQ(WTERMSIG(status), SIGKILL);
  const Trace trace(path);
  EXPECT_EQ(trace.First("parked on stuck").end, -1);
  EXPECT_EQ(trace.First("wait never 8").end, -1);
}

TEST_F(Tracing, ShowsTheNativeFunctionThatNeverReturned) {
  const int status = InChild([] {
    Device device = Open();
    List list(device);
    auto native = Sized<tl_native>();
    native.label = "all-reduce";
    native.function = [](const tl_native_call *) { return raise(SIGKILL), TL_OK; };
    REQUIRE_OK(tl_list_native(list, &native));
    Submit(MakeQueue(device), list);
  });
  ASSERT_EQ(WTERMSIG(status), SIGKILL);
  EXPECT_EQ(Trace(path).First("native all-reduce").end, -1);
}

// The program may wait in a submit in legacy sync, in a close, or in a driver call of its own.
TEST_F(Tracing, ShowsTheWorkThatHangsWhoeverWaitsForIt) {
  for (const uint64_t flags : {0, int{TL_DEVICE_LEGACY_SYNC}}) {
    EXPECT_EQ(0, InChild([&] {
                Device device = Open(0, flags);
                Queue queue = MakeQueue(device);
                Semaphore s = MakeSemaphore(device);
                const std::string label = "stuck " + std::to_string(flags);
                Hold hold(queue);
                std::thread submitter([&] {
                  SubmitAs(label.c_str(), queue, List(device).Slow(), {}, {{s, 1}});
                });
                for (std::string text; text.find("issue " + label) == std::string::npos;) {
                  std::getline(std::ifstream(path), text, '\0');
                }
                hold.Release();
                submitter.join();
              }));
  }
}

TEST_F(Tracing, GivesAForkedProcessAFileOfItsOwn) {
  const std::string moved = stem + ".child";
  ASSERT_EQ(0, InChild([&] {
              Signal(MakeSemaphore(Open(), 0, "parent"), 1);
              pid_t child = 0;
              EXPECT_EQ(0, InChild([] { Signal(MakeSemaphore(Open(), 0, "child"), 1); }, &child));
              rename((stem + "." + std::to_string(child) + ".json").c_str(), moved.c_str());
              Signal(MakeSemaphore(Open(), 0, "parent"), 3);
            }));
  const auto signals = [](const std::string &file) {
    Strings names;
    for (const Event &event : Trace(file).events) {
      names.insert(names.end(), event["ph"] == "B", event["name"]);
    }
    return names;
  };
  EXPECT_EQ(signals(path), (Strings{"signal parent 1", "signal parent 3"}));
  EXPECT_EQ(signals(moved), Strings{"signal child 1"});
  unlink(moved.c_str());
}

TEST_F(Tracing, RefusesAPathThatCannotBeWritten) {
  ASSERT_EQ(0, InChild([&] {
              const std::string missing = stem + "/missing/trace.json", pipe = stem + ".pipe";
              ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
              for (const auto &[bad, cause] : {std::pair(missing, "No such file"),
                                               std::pair(testing::TempDir(), "Is a directory"),
                                               std::pair(pipe, "not a regular file")}) {
                ScopedVariable variable("TIDELINE_TRACE", bad.c_str());
                ScopedVariable driver("TIDELINE_DRIVER", "emulator");
                EXPECT_ERROR(tl_device_open(nullptr, Device().out()), TL_IO_ERROR, "TIDELINE_TRACE",
                             bad.c_str(), cause);
              }
              unlink(pipe.c_str());
              std::ofstream(path) << std::string(1 << 16, 'x');
              Open();
            }));
  EXPECT_EQ(Trace(path).All("M", "process_name", ".name").at(1).find("GPU 0: "), 0U);
}

// The first limit is known when the file opens. The second makes a write fail, like a full disk.
TEST_F(Tracing, EndsWholeWhenThereIsNoMoreRoom) {
  for (const bool known : {true, false}) {
    ASSERT_EQ(0, InChild([&] {
                Device early = known ? Device() : Open();
                const rlimit limit = {100'000, 100'000};
                setrlimit(RLIMIT_FSIZE, &limit);
                signal(SIGXFSZ, known ? SIG_DFL : SIG_IGN);
                Device device = Open();
                Queue queue = MakeQueue(device);
                for (int i = 0; i < 500; ++i) {
                  Submit(queue, nullptr);
                }
                Finish(queue);
              }));
    const Trace trace(path);
    EXPECT_GT(trace.events.size(), 100U);
    EXPECT_EQ(trace.events.back()["name"] == "the trace is full", known);
  }
}

TEST_F(Tracing, GivesNvtxNestedRangesAndRecordsNoEventForThem) {
  ScopedVariable off("TIDELINE_TRACE", ""), log("NVTX_TOOL_LOG", path.c_str());
  ScopedVariable tool("NVTX_INJECTION64_PATH", "tests/tracing/libnvtx_tool.so");
  ASSERT_EQ(0, InChild([] {
              Device device = Open();
              Queue queue = MakeQueue(device, 0, "q");
              Semaphore s = MakeSemaphore(device, 0, "s");
              List list(device);
              auto native = Sized<tl_native>();
              native.label = "all-reduce";
              native.function = [](const tl_native_call *) { return TL_OK; };
              REQUIRE_OK(tl_list_native(list, &native));
              SubmitAs("step", queue, list, {{s, 1}});
              Signal(s, 1);
              EXPECT_EQ(tl_emulator_call_count("cuEventRecord"), 0U);
              Finish(queue);
            }));
  std::string ranges;
  std::getline(std::ifstream(path), ranges);
  EXPECT_EQ(ranges, "Tideline(submit step)(signal s 1(issue step(native all-reduce)))(finish q)");
}

}  // namespace
}  // namespace tl::test
