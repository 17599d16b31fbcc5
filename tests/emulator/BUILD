load("//tools:build_defs.bzl", "tl_test")

tl_test(
    name = "emulator_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//include:tideline",
        "//tests/shim/emulator",
        "//tests/shim/graph",
        "@cuda//:headers",
    ],
)
