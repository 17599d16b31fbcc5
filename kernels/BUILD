load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_library")

# One image each, so that they compile in parallel.
IMAGES = [
    "gemm_bf16",
    "gemm_f16",
    "gemm_f32",
    "utility",
]

[tl_cuda_fatbin(
    name = image,
    src = image + ".cu",
    hdrs = glob(["*.cuh"]) + [
        "finish.h",
        "shapes.h",
        "table.h",
        "write.h",
    ],
    archs = [
        "80",
        "90",
        "ptx90",
    ],
    symbol = "tl_%s_image" % image,
) for image in IMAGES]

tl_library(
    name = "kernels",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    visibility = [
        "//pool:__pkg__",
        "//scheduler:__pkg__",
        "//tests/shim:__subpackages__",
    ],
    deps = IMAGES + [
        "//base",
        "//driver",
        "//include:tideline",
    ],
)
