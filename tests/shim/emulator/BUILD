load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "emulator",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    visibility = ["//tests/emulator:__pkg__"],
    deps = [
        "//base",
        "//driver/emulator",
        "//include:tideline",
        "@cuda//:headers",
    ],
)
