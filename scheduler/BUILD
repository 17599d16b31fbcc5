load("//tools:build_defs.bzl", "tl_library")

# The headers are sources, so that programs which link it see only the public ones.
tl_library(
    name = "scheduler",
    srcs = glob([
        "**/*.c",
        "**/*.h",
    ]),
    visibility = [
        "//:__pkg__",
        "//bench:__subpackages__",
        "//examples:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base",
        "//driver",
        "//driver/emulator",
        "//include:tideline",
        "//kernels",
        "//pool",
        "//scheduler/program/hazards",
        "//semaphores",
    ],
    alwayslink = True,
)
