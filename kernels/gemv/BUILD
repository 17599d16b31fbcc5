load("//kernels:images.bzl", "ARCHS")
load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

tl_cuda_fatbin(
    name = "native",
    src = "gemv.cu",
    hdrs = [
        "parameter.h",
        "//kernels/common:headers",
    ],
    archs = ARCHS,
    symbol = "tl_gemv_image",
)

tl_library(
    name = "gemv",
    srcs = ["gemv.c"],
    hdrs = ["parameter.h"],
    deps = [
        ":native",
        "//kernels/plan",
        "//kernels/twins",
    ],
)
