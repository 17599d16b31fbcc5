load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "debug",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//scheduler:__subpackages__"],
    deps = ["//scheduler/queue"],
    alwayslink = True,
)
