load("//kernels:images.bzl", "ARCHS")
load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

HEADERS = [
    "combine.cuh",
    "parameters.h",
    "route.cuh",
    "//kernels/common:headers",
]

tl_cuda_fatbin(
    name = "native",
    src = "experts.cu",
    hdrs = HEADERS,
    archs = ARCHS,
    symbol = "tl_experts_image",
)

tl_cuda_ptx(
    name = "portable",
    src = "experts.cu",
    hdrs = HEADERS,
    symbol = "tl_portable_experts_image",
)

tl_library(
    name = "experts",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":native",
        ":portable",
        "//kernels/plan",
        "//kernels/twins",
    ],
)
