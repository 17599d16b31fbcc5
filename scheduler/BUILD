load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "scheduler",
    srcs = ["device.c"],
    visibility = [
        "//:__pkg__",
        "//bench:__subpackages__",
        "//examples:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//driver/emulator",
        "//scheduler/debug",
        "//scheduler/queue",
    ],
    alwayslink = True,
)
