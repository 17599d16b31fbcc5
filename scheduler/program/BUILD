load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "program",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//scheduler:__subpackages__"],
    deps = [
        "//scheduler/executable",
        "//scheduler/program/hazards",
    ],
    alwayslink = True,
)
