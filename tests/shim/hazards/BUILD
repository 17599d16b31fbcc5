load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "hazards",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    visibility = ["//tests/hazards:__pkg__"],
    deps = [
        "//base",
        "//include:tideline",
        "//scheduler/program/hazards",
    ],
)
