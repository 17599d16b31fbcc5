load("//tools:build_defs.bzl", "tl_library")

filegroup(
    name = "headers",
    srcs = glob(["tideline/*.h"]),
    visibility = ["//packaging:__pkg__"],
)

tl_library(
    name = "tideline",
    hdrs = [":headers"],
    includes = ["."],
    visibility = ["//visibility:public"],
)
