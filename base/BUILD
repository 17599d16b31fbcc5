load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "base",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//driver:__subpackages__",
        "//kernels:__subpackages__",
        "//pool:__subpackages__",
        "//scheduler:__subpackages__",
        "//semaphores:__pkg__",
        "//tests/shim:__subpackages__",
    ],
    deps = [
        "//include:tideline",
        "@cuda//:nvtx",
    ],
)
