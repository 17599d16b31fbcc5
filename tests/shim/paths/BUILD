load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "paths",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    linkopts = [
        "-Wl,--wrap=tl_gemm_batch_add",
        "-Wl,--wrap=tl_hopper_add_launch",
        "-Wl,--wrap=tl_table_add_launch",
    ],
    visibility = ["//tests/matmul:__pkg__"],
    deps = [
        "//kernels/gemv",
        "//kernels/hopper",
    ],
    alwayslink = True,
)
