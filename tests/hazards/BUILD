load("//tools:build_defs.bzl", "tl_test")

tl_test(
    name = "hazards_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = ["//tests/shim/hazards"],
)
