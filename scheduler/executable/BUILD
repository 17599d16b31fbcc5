load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "executable",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//scheduler:__subpackages__"],
    deps = ["//scheduler/state"],
    alwayslink = True,
)
