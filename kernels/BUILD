load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

# One image each, so that they compile in parallel.
IMAGES = [
    "gemm_bf16",
    "gemm_f16",
    "gemm_f32",
    "gemm_tf32",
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

# For cards and drivers that cannot load nvcc's images.
PORTABLE_IMAGES = {
    "portable": "portable.cu",
    "portable_utility": "utility.cu",
}

[tl_cuda_ptx(
    name = image,
    src = source,
    hdrs = [
        "finish.h",
        "global.cuh",
        "shapes.h",
        "table.h",
        "write.h",
    ],
    symbol = "tl_%s_image" % image,
) for image, source in PORTABLE_IMAGES.items()]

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
    deps = IMAGES + PORTABLE_IMAGES.keys() + [
        "//base",
        "//driver",
        "//include:tideline",
    ],
)
