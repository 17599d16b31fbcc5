load("//tools:build_defs.bzl", "tl_test")

# Every kernel family, replay and parameters, on the emulator and on a GPU.
tl_test(
    name = "matmul_test",
    size = "medium",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//tests/shim/launches",
        "//tests/shim/paths",
        "//tests/shim/sweep",
        "//tests/support",
    ],
)
