#include <gmock/gmock.h>

#include <cstdlib>
#include <string>

extern "C" {
#include "bench/common/report.h"
}

namespace {

using testing::HasSubstr;

std::string Json(const bench_result &result) {
  char *bytes = nullptr;
  size_t size = 0;
  bench_report report = {
      open_memstream(&bytes, &size), true, "H", "cuda", nullptr, 0, 0, false, nullptr};
  bench_report_add(&report, &result, nullptr);
  EXPECT_EQ(report.failed, !result.correct);
  fclose(report.out);
  std::string line(bytes, size);
  free(bytes);
  return line;
}

TEST(Report, AResultIsOneLineOfJson) {
  const bench_field launches = {"launches", nullptr, 3};
  EXPECT_EQ(Json({"a", "us", false, 1.5, 3, "them", true, &launches, 1}),
            R"({"case": "a", "device": "H", "unit": "us", "ours": 1.5, "peer": 3, )"
            R"("peer_name": "them", "ratio": 2, "correct": true, "driver": "cuda", )"
            R"("higher_is_better": false, "launches": 3})"
            "\n");
}

TEST(Report, TheRatioIsAboveOneWhenOursIsBetter) {
  EXPECT_THAT(Json({"a", "GB/s", true, 8, 2, "them", true, nullptr, 0}), HasSubstr("ratio\": 4,"));
}

TEST(Report, WithNoPeerItsFieldsAreNull) {
  EXPECT_THAT(Json({"a", "us", false, 1, 0, nullptr, false, nullptr, 0}),
              HasSubstr(R"("peer": null, "peer_name": null, "ratio": null, "correct": false)"));
}

TEST(Report, AnyFileNameMakesAValidString) {
  EXPECT_THAT(Json({"\"\\\n\u00e9", "us", false, 1, 0, nullptr, true, nullptr, 0}),
              HasSubstr("\"\\\"\\\\\\n\u00e9\","));
  EXPECT_THAT(Json({"caf\xe9.\xed\xa0\x80", "us", false, 1, 0, nullptr, true, nullptr, 0}),
              HasSubstr("\"caf\ufffd.\ufffd\ufffd\ufffd\","));
}

}  // namespace
