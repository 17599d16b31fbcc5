#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <sstream>
#include <thread>
#include <vector>

#include "tests/bench/scratch_file.h"

extern "C" {
#include "bench/common/file.h"
#include "bench/common/history.h"
#include "bench/common/tracker.h"
}

namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string Read(const std::string &path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// Users have files like this one, so it must never be edited to suit the code.
std::string VersionOne() {
  bench_error error;
  char *path = bench_file_find_data("tests/bench/history_v1.jsonl", &error);
  std::string text = path ? Read(path) : error.message;
  free(path);
  return text;
}

bench_result Time(double ours, const char *name = "small") {
  return {name, "us", false, ours, 30, "peer", true, nullptr, 0};
}

bench_result Rate(double ours) {
  return {"rate", "GB/s", true, ours, 0, nullptr, true, nullptr, 0};
}

class Tracker : public testing::Test {
 protected:
  ~Tracker() override { unlink(plot.c_str()); }

  void Store(const std::string &text) const {
    std::ofstream(file.path(), std::ios::binary) << text;
  }

  // Does what a benchmark does, and gives its exit status.
  int Run(std::vector<const char *> words, const std::vector<bench_result> &results = {}) {
    words.insert(words.begin(), {program, "--history", file.path()});
    const bench_program described = {program, "", nullptr, 0};
    bench_options options;
    bench_error error = {};
    bench_report report = {};
    report.out = stderr;
    report.device = card;
    report.driver = driver;
    testing::internal::CaptureStderr();
    const bool started =
        bench_options_parse(&described, words.size(), words.data(), &options, &error) &&
        (options.no_run ? bench_tracker_plot_stored(&options, &error)
                        : bench_tracker_start(&options, "cccccccccc", &device, &report, &error));
    for (const bench_result &result : results) bench_report_add(&report, &result, nullptr);
    const bool passed = bench_tracker_finish(&report);
    said = testing::internal::GetCapturedStderr() + error.message;
    bench_options_free(&options);
    return started ? !passed : 2;
  }

  ScratchFile file{VersionOne()};
  std::string plot = std::string(file.folder()) + "/plot.svg";
  const char *program = "matmul", *card = "Test card", *driver = "cuda";
  tl_device_info device = {};
  std::string said;
};

TEST_F(Tracker, ComparesWithTheLastCorrectResultOfVersionOne) {
  EXPECT_EQ(Run({}, {Time(8), Rate(30), Time(1, "new")}), 0);
  EXPECT_THAT(said, HasSubstr("+25.0%  10 -> 8 us  (bbbbbbbbbb, 2026-01-06)"));
  EXPECT_THAT(said, HasSubstr("-25.0%  40 -> 30 GB/s  (aaaaaaaaaa"));
  EXPECT_THAT(said, HasSubstr("new    no earlier result"));
  EXPECT_THAT(said, Not(HasSubstr("damaged")));
  EXPECT_THAT(Read(file.path()), StartsWith(VersionOne() + "{\"version\": 1, \"time\": \"2"));
  EXPECT_EQ(Run({}, {Time(16)}), 0);
  EXPECT_THAT(said, HasSubstr("-50.0%  8 -> 16 us  (cccccccccc"));
}

TEST_F(Tracker, FailsOnlyBelowTheLimit) {
  EXPECT_EQ(Run({"--fail-below", "80"}, {Time(12.5), Rate(32)}), 0);
  EXPECT_EQ(Run({"--fail-below", "80%"}, {Time(16), Rate(32)}), 1);
  EXPECT_THAT(said, HasSubstr("small is at 78.1%"));
  EXPECT_EQ(Run({"--fail-below", "80"}, {Time(16), Rate(25)}), 1);
  EXPECT_THAT(said, HasSubstr("rate is at 78.1%"));
}

TEST_F(Tracker, AnotherCardProgramDriverOrModeIsNotCompared) {
  for (const char **part : {&card, &program, &driver}) {
    const char *before = *part;
    *part = "another";
    EXPECT_EQ(Run({"--fail-below", "95"}, {Time(100)}), 0);
    *part = before;
  }
  device.flags = TL_DEVICE_NO_POOLS;
  EXPECT_EQ(Run({"--fail-below", "95"}, {Time(100)}), 0);
  device.flags = TL_DEVICE_BATCH_INVARIANT;
  EXPECT_EQ(Run({"--fail-below", "95"}, {Time(100)}), 0);
  device.flags = 0;
  setenv("TIDELINE_KERNELS", "portable", 1);
  EXPECT_EQ(Run({"--fail-below", "95"}, {Time(100)}), 0);
  setenv("TIDELINE_KERNELS", "auto", 1);
  EXPECT_EQ(Run({"--fail-below", "95"}, {Time(100)}), 1);
  unsetenv("TIDELINE_KERNELS");
}

TEST_F(Tracker, IgnoresUnknownFieldsAndOtherLineEndings) {
  std::string line = VersionOne().substr(0, VersionOne().find('\n'));
  line.insert(line.find("\"case\""), R"("x": {"ours": [1, "]}\"", null]}, "ours_too": -1e+3, )");
  Store("\xef\xbb\xbf{\"later\": {\"version\": 9}, " + line.substr(1) + "\r\n\r\n");
  EXPECT_EQ(Run({}, {Time(10)}), 0);
  EXPECT_THAT(said, HasSubstr("20 -> 10 us"));
  EXPECT_THAT(said, Not(HasSubstr("damaged")));
}

TEST_F(Tracker, NamesDamagedLinesAndKeepsThem) {
  const std::string stored = VersionOne() + std::string(100000, '[') + "\n{\"version\": 1}\n" +
                             std::string(3, '\0') + "\n" + VersionOne().substr(0, 200);
  Store(stored);
  EXPECT_EQ(Run({}, {Time(5)}), 0);
  for (const char *number : {"4", "5", "6", "7"}) {
    EXPECT_THAT(said, HasSubstr(std::string("line ") + number + " is damaged"));
  }
  EXPECT_THAT(Read(file.path()), StartsWith(stored + "\n{"));
  EXPECT_EQ(Run({}, {Time(4)}), 0);
  EXPECT_THAT(said, HasSubstr("5 -> 4 us"));
}

TEST_F(Tracker, RefusesANewerVersionAndOtherFiles) {
  for (const auto &[stored, cause] :
       {std::pair{VersionOne() + "{\"version\": 2}\n", "line 4: format version 2 needs a newer"},
        std::pair{std::string("m,n,k\n1,2,3\n"), "not a history file"}}) {
    Store(stored);
    EXPECT_EQ(Run({}, {Time(1)}), 2);
    EXPECT_THAT(said, HasSubstr(cause));
    EXPECT_EQ(Read(file.path()), stored);
  }
}

TEST_F(Tracker, RefusesBadOptions) {
  for (const char *limit : {"0", "-5", "nan", "9x", "%"})
    EXPECT_EQ(Run({"--fail-below", limit}), 2);
  EXPECT_EQ(Run({"--no-run"}), 2);
  EXPECT_EQ(Run({"--plot", "chart.png"}), 2);
  EXPECT_EQ(Run({"--plot", (plot + "/missing.svg").c_str()}), 2);
  ASSERT_EQ(link(file.path(), plot.c_str()), 0);
  EXPECT_EQ(Run({"--plot", plot.c_str()}), 2);
  EXPECT_THAT(said, HasSubstr("would replace the history"));
}

TEST_F(Tracker, AFailedAppendLeavesTheFileAsItWas) {
  rlimit before;
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small = {VersionOne().size() + 4, before.rlim_max};
  const auto handler = signal(SIGXFSZ, SIG_IGN);
  bench_error error;
  setrlimit(RLIMIT_FSIZE, &small);
  const bool appended = bench_history_append(file.path(), "longer than four\n", &error);
  setrlimit(RLIMIT_FSIZE, &before);
  signal(SIGXFSZ, handler);
  EXPECT_FALSE(appended);
  EXPECT_EQ(Read(file.path()), VersionOne());
}

TEST_F(Tracker, WritersAtTheSameTimeLoseNothing) {
  unlink(file.path());
  const std::string line = VersionOne().substr(0, VersionOne().find('\n') + 1);
  std::vector<std::thread> writers(8);
  std::string expected;
  for (std::thread &writer : writers) {
    expected += line;
    writer = std::thread([&] {
      bench_error error;
      EXPECT_TRUE(bench_history_append(file.path(), line.c_str(), &error));
    });
  }
  for (std::thread &writer : writers) writer.join();
  EXPECT_EQ(Read(file.path()), expected);
}

TEST_F(Tracker, PlotsAStoredHistory) {
  EXPECT_EQ(Run({"--no-run", "--plot", plot.c_str()}), 0);
  EXPECT_THAT(Read(plot), HasSubstr(">3.00×<"));
  EXPECT_THAT(Read(plot), Not(HasSubstr("0.80×"))) << "that ratio is from an older commit";
  EXPECT_THAT(Read(plot), HasSubstr(">1.00 TFLOP/s<"));
  // Half the throughput, and then all of it.
  EXPECT_THAT(Read(plot), HasSubstr("\"ours\" points=\"24.0,256.0 280.0,224.0 \""));
  EXPECT_EQ(Run({"--no-run", "--ratios-only", "--plot", plot.c_str()}), 0);
  EXPECT_THAT(Read(plot), Not(HasSubstr("<polyline")));
  EXPECT_EQ(Read(file.path()), VersionOne());
  program = "stress";
  EXPECT_EQ(Run({"--no-run", "--plot", plot.c_str()}), 2);
}

TEST_F(Tracker, OddNamesAreTrackedAndDrawn) {
  const char *name = "<a&\"\xff\n";
  EXPECT_EQ(Run({}, {Time(1, name)}), 0);
  EXPECT_EQ(Run({"--fail-below", "95", "--plot", plot.c_str()}, {Time(2, name)}), 1);
  EXPECT_THAT(Read(plot), HasSubstr(">&#60;a&#38;\"\xef\xbf\xbd&#65533;<"));
}

TEST_F(Tracker, ReadsTheEscapesAndNumbersThatVersionOneWrote) {
  std::string line = VersionOne().substr(0, VersionOne().find('\n'));
  line.replace(line.find("small"), 5, R"(\"\u0009\ufffd)");
  line.replace(line.find("\"ours\": 20"), 10, R"("ours": 2e+06, "seed": 18446744073709551615)");
  Store(line);
  EXPECT_EQ(Run({}, {Time(1e6, "\"\t\xe9")}), 0);
  EXPECT_THAT(said, HasSubstr("+100.0%  2e+06 -> 1e+06 us"));
}

}  // namespace
