load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "state",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//scheduler:__subpackages__"],
    deps = [
        "//base",
        "//driver",
        "//include:tideline",
        "//kernels",
        "//pool/buffer",
        "//pool/staging",
        "//semaphores",
    ],
    alwayslink = True,
)
