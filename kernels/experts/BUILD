load("//kernels:images.bzl", "ARCHS")
load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

HEADERS = [
    "combine.cuh",
    "elements.cuh",
    "parameters.h",
    "route.cuh",
    "token.cuh",
    "token_parameter.h",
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
