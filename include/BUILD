load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "tideline",
    hdrs = glob(["tideline/*.h"]),
    includes = ["."],
    visibility = ["//visibility:public"],
)
