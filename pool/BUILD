load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "pool",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = [
        "//scheduler:__subpackages__",
        "//tests/shim:__subpackages__",
    ],
    deps = [
        "//base",
        "//driver",
        "//kernels",
        "//semaphores",
        "@jemalloc",
    ],
    alwayslink = True,
)
