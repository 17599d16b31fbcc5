load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "launches",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    linkopts = [
        "-Wl,--wrap=tl_gemm_batch_launch",
        "-Wl,--wrap=tl_launch_issue",
    ],
    visibility = ["//tests/matmul:__pkg__"],
    deps = ["//kernels"],
    alwayslink = True,
)
