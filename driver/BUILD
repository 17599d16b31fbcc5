load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "driver",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = [
        "//driver/emulator:__pkg__",
        "//kernels:__subpackages__",
        "//pool:__subpackages__",
        "//scheduler:__subpackages__",
        "//semaphores:__pkg__",
        "//tests/shim:__subpackages__",
    ],
    deps = [
        "//base",
        "@cuda//:headers",
    ],
)
