#include <gmock/gmock.h>

#include <string>

#include "tests/bench/scratch_file.h"

extern "C" {
#include "bench/common/file.h"
#include "bench/gemm/cases.h"
}

namespace {

using testing::EndsWith;

class Cases : public testing::Test {
 protected:
  ~Cases() override { gemm_cases_free(&cases_); }

  // The refusal, or nothing.
  std::string Add(const std::string &rows) {
    const ScratchFile file("m,n,k,type,layout,count\n" + rows);
    bench_error error;
    return gemm_cases_add_file(&cases_, file.path(), &error) ? "" : error.message;
  }

  gemm_cases cases_ = {};
};

TEST_F(Cases, AShapeFileBecomesACaseWithItsName) {
  ASSERT_EQ(Add("2,3,5,BF16,TN,2\n9,9,9,f32,nn,0\n0,7,0,f16,nt,1\n"), "");
  const gemm_case &work = cases_.items[0];
  EXPECT_STREQ(work.name, "sample");
  ASSERT_EQ(work.count, 3U);
  EXPECT_EQ(work.problems[1].type, TL_BF16);
  EXPECT_EQ(work.problems[1].a_layout, TL_TRANSPOSED);
  EXPECT_EQ(work.problems[1].b_layout, TL_ROW_MAJOR);
  EXPECT_EQ(work.problems[1].lda, 2U);
  EXPECT_EQ(work.problems[2].b_layout, TL_TRANSPOSED);
  const gemm_totals totals = gemm_case_totals(&work);
  EXPECT_EQ(totals.flops, 120);
  EXPECT_EQ(totals.input_bytes, 100);
  EXPECT_EQ(totals.output_bytes, 24);
}

TEST_F(Cases, CountsOfZeroAloneAreAnEmptyCase) {
  ASSERT_EQ(Add("1,1,1,f32,nn,0\n"), "");
  EXPECT_EQ(cases_.items[0].count, 0U);
}

TEST_F(Cases, ABadFileAddsNothing) {
  EXPECT_THAT(Add(""), EndsWith("no rows follow the header"));
  EXPECT_THAT(
      Add("1,1,1,f64,nn,1\n"),
      EndsWith("'f64', but must be one of f32, f16, bf16, int4, mxfp4, fp8w, fp8, fp8block"));
  EXPECT_THAT(Add("1,1,1,int4,nn,1\n"), EndsWith("int4 needs nt"));
  EXPECT_THAT(Add("1,1,1,f32,n,1\n"), EndsWith("'n', but must be one of nn, nt, tn, tt"));
  EXPECT_THAT(Add("1,2147483648,1,f32,nn,1\n"), EndsWith("must be at most 2147483647"));
  EXPECT_THAT(Add("1,1,1,f32,nn,100000\n1,1,1,f32,nn,1\n"),
              EndsWith("line 3: the counts add up to more than the limit of 100000"));
  EXPECT_EQ(cases_.count, 0U);
}

TEST_F(Cases, EachChainedInputLiesWithinTheOutputBeforeIt) {
  gemm_cases_add_built_in(&cases_);
  size_t links = 0;
  for (size_t c = 0; c < cases_.count; ++c) {
    const gemm_problem *problems = cases_.items[c].problems;
    for (size_t i = 1; i < cases_.items[c].count; ++i) {
      if (!problems[i].chained) continue;
      ++links;
      EXPECT_EQ(problems[i].m, problems[i - 1].m);
      EXPECT_EQ(problems[i].lda, problems[i - 1].n);
      EXPECT_LE(problems[i].k, problems[i - 1].n);
    }
  }
  EXPECT_EQ(links, 3U * 31);
}

TEST_F(Cases, TheExampleFilesOpen) {
  for (const std::string name :
       {"f16_layouts", "large_prefill", "mixed_types", "odd_sizes", "sparse_experts", "thin"}) {
    bench_error error;
    char *path = bench_file_find_data(("bench/shapes/" + name + ".csv").c_str(), &error);
    EXPECT_TRUE(path && gemm_cases_add_file(&cases_, path, &error)) << error.message;
    free(path);
  }
}

}  // namespace
