load("//kernels:images.bzl", "ARCHS")
load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

# One image each, so that they compile in parallel.
[tl_cuda_fatbin(
    name = image,
    src = image + ".cu",
    hdrs = glob([
        "*.cuh",
        "*.h",
    ]) + ["//kernels/common:headers"],
    archs = ARCHS,
    symbol = "tl_gemm_%s_image" % image,
) for image in [
    "bf16",
    "f16",
    "f32",
    "portable",
    "tf32",
]]

# For cards and drivers that cannot load nvcc's images.
tl_cuda_ptx(
    name = "portable_ptx",
    src = "portable.cu",
    hdrs = [
        "shapes.h",
        "//kernels/common:headers",
    ],
    symbol = "tl_portable_image",
)

tl_library(
    name = "tiled",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":bf16",
        ":f16",
        ":f32",
        ":portable",
        ":portable_ptx",
        ":tf32",
        "//kernels/plan",
        "//kernels/twins",
    ],
)
