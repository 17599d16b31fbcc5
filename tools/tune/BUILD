load("//tools:build_defs.bzl", "tl_binary")

tl_binary(
    name = "tune",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//bench:gemm_cases",
        "//driver/emulator",
        "//kernels/hopper",
    ],
)
