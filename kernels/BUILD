load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library", "tl_shared_images")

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

FEW_ROWS_IMAGES = [
    "few_rows_bf16",
    "few_rows_f16",
]

[tl_cuda_fatbin(
    name = image,
    src = image + ".cu",
    hdrs = [
        "epilogue.cuh",
        "few_rows.cuh",
        "few_rows.h",
        "few_rows_ptx.cuh",
        "finish.h",
        "global.cuh",
        "hopper_ptx.cuh",
        "hopper_sums.cuh",
        "hopper_table.h",
        "ptx.cuh",
        "shapes.h",
        "table.h",
    ],
    archs = ["90a"],
    symbol = "tl_%s_image" % image,
) for image in FEW_ROWS_IMAGES]

HOPPER_IMAGES = [
    "hopper_bf16",
    "hopper_f16",
]

[tl_cuda_fatbin(
    name = image,
    src = image + ".cu",
    hdrs = glob(["hopper*.cuh"]) + [
        "epilogue.cuh",
        "finish.h",
        "global.cuh",
        "hopper_table.h",
        "ptx.cuh",
        "shapes.h",
        "table.h",
    ],
    archs = ["90a"],
    symbol = "tl_%s_image" % image,
) for image in HOPPER_IMAGES]

ALL_IMAGES = IMAGES + HOPPER_IMAGES + FEW_ROWS_IMAGES + PORTABLE_IMAGES.keys()

tl_shared_images(
    name = "shared_images",
    images = ALL_IMAGES,
    visibility = ["//tests/support:__pkg__"],
)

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
    deps = ALL_IMAGES + [
        "//base",
        "//driver",
        "//include:tideline",
    ],
)
