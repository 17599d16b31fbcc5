load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "sweep",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    visibility = [
        "//tests/matmul:__pkg__",
        "//tests/server:__pkg__",
        "//tests/sweep:__pkg__",
    ],
    deps = [
        "//base",
        "//driver",
    ],
)
