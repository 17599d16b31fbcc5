load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "graph",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    visibility = ["//tests/emulator:__pkg__"],
    deps = [
        "//driver/emulator",
        "//include:tideline",
        "//driver",
        "@cuda//:headers",
    ],
)
