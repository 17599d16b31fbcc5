load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "staging",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//pool:__subpackages__",
        "//scheduler:__subpackages__",
        "//tests/shim:__subpackages__",
    ],
    deps = [
        "//kernels",
        "//semaphores",
        "@jemalloc",
    ],
    alwayslink = True,
)
