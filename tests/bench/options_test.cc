#include <gmock/gmock.h>

#include <string>
#include <vector>

extern "C" {
#include "bench/common/options.h"
}

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> Items(const bench_strings &strings) {
  return {strings.items, strings.items + strings.count};
}

class Options : public testing::Test {
 protected:
  ~Options() override { Clear(); }

  void Clear() {
    bench_options_free(&options_);
    bench_strings_free(&files_);
  }

  // The refusal, or nothing.
  std::string Parse(std::vector<const char *> words) {
    Clear();
    words.insert(words.begin(), "program");
    const bench_option own[] = {{"--file", "FILE", "", nullptr, &files_},
                                {"--loud", nullptr, "", &loud_, nullptr}};
    const bench_program program = {"program", "", own, 2};
    bench_error error;
    const bool ok = bench_options_parse(&program, words.size(), words.data(), &options_, &error);
    return ok ? "" : error.message;
  }

  bench_options options_ = {};
  bench_strings files_ = {};
  bool loud_ = false;
};

TEST_F(Options, NothingMeansTheDefaults) {
  ASSERT_EQ(Parse({}), "");
  EXPECT_FALSE(options_.help || options_.json || options_.legacy_sync || options_.no_pools);
  EXPECT_EQ(options_.driver, TL_DRIVER_DEFAULT);
  EXPECT_EQ(options_.cases.count, 0U);
}

TEST_F(Options, EachSwitchSetsItsOwnField) {
  ASSERT_EQ(Parse({"--json", "--no-pools", "--driver", "emulator"}), "");
  EXPECT_TRUE(options_.json && options_.no_pools);
  EXPECT_FALSE(options_.legacy_sync || options_.help);
  EXPECT_EQ(options_.driver, TL_DRIVER_EMULATOR);
  ASSERT_EQ(Parse({"--json", "--legacy-sync", "--driver=cuda", "-h"}), "");
  EXPECT_TRUE(options_.legacy_sync && options_.help);
  EXPECT_FALSE(options_.no_pools);
  EXPECT_EQ(options_.driver, TL_DRIVER_CUDA);
}

TEST_F(Options, CasesAreRepeatedOrSeparatedByCommas) {
  ASSERT_EQ(Parse({"--case", "a, b", "--case=c"}), "");
  EXPECT_THAT(Items(options_.cases), ElementsAre("a", "b", "c"));
}

TEST_F(Options, AProgramAddsItsOwn) {
  ASSERT_EQ(Parse({"--file", "a,b.csv", "--loud", "--file=x=y"}), "");
  EXPECT_THAT(Items(files_), ElementsAre("a,b.csv", "x=y"));
  EXPECT_TRUE(loud_);
}

TEST_F(Options, MistakesAreNamed) {
  EXPECT_THAT(Parse({"--jso"}), HasSubstr("unknown option '--jso'"));
  EXPECT_THAT(Parse({"--cas", "a"}), HasSubstr("unknown option '--cas'"));
  EXPECT_THAT(Parse({"--no"}), HasSubstr("unknown option '--no'"));
  EXPECT_THAT(Parse({"--json", "-help"}), HasSubstr("unknown option '-help'"));
  EXPECT_THAT(Parse({"--json", "-x"}), HasSubstr("unknown option '-x'"));
  EXPECT_THAT(Parse({"shapes.csv"}), HasSubstr("unexpected argument 'shapes.csv'"));
  EXPECT_EQ(Parse({"--case"}), "--case needs a NAME");
  EXPECT_EQ(Parse({"--file", "--json"}), "--file needs a FILE");
  EXPECT_EQ(Parse({"--file="}), "--file needs a FILE");
  EXPECT_EQ(Parse({"--json=no"}), "--json takes no value");
  EXPECT_EQ(Parse({"--case", "a,"}), "--case 'a,': it has an empty name");
  EXPECT_EQ(Parse({"--driver", "hip"}), "--driver is 'hip', but must be one of cuda, emulator");
}

TEST_F(Options, AnUnknownCaseIsRefused) {
  ASSERT_EQ(Parse({"--case", "a,b"}), "");
  bench_strings known = {};
  bench_error error;
  bench_strings_add(&known, "a", 1);
  EXPECT_FALSE(bench_options_check_cases(&options_, &known, &error));
  EXPECT_THAT(error.message, HasSubstr("unknown case 'b'"));
  bench_strings_add(&known, "b", 1);
  EXPECT_TRUE(bench_options_check_cases(&options_, &known, &error));
  bench_strings_free(&known);
}

}  // namespace
