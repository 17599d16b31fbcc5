load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "queue",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//scheduler:__subpackages__"],
    deps = [
        "//scheduler/issue",
        "//scheduler/record",
    ],
    alwayslink = True,
)
