load("//tools:build_defs.bzl", "tl_test")

tl_test(
    name = "bench_common_test",
    size = "small",
    srcs = [
        "csv_test.cc",
        "options_test.cc",
        "report_test.cc",
        "scratch_file.h",
        "tracker_test.cc",
    ],
    data = ["history_v1.jsonl"],
    deps = ["//bench:common"],
)

tl_test(
    name = "bench_matmul_test",
    size = "small",
    srcs = [
        "cases_test.cc",
        "checker_test.cc",
        "scratch_file.h",
    ],
    data = ["//bench:shapes"],
    deps = ["//bench:gemm_cases"],
)

tl_test(
    name = "bench_pool_test",
    size = "small",
    srcs = [
        "pool_script_test.cc",
        "scratch_file.h",
    ],
    deps = ["//bench:pool_scripts"],
)

tl_test(
    name = "bench_stress_test",
    size = "small",
    srcs = ["trend_test.cc"],
    deps = ["//bench:stress_trend"],
)
