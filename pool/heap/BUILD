load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "heap",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//pool:__subpackages__",
        "//scheduler:__subpackages__",
        "//tests/shim:__subpackages__",
    ],
    deps = ["//semaphores"],
    alwayslink = True,
)
