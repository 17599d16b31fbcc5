load("//kernels:images.bzl", "ARCHS")
load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

HEADERS = [
    "parameters.h",
    "//kernels/common:headers",
]

tl_cuda_fatbin(
    name = "native",
    src = "utility.cu",
    hdrs = HEADERS,
    archs = ARCHS,
    symbol = "tl_utility_image",
)

tl_cuda_ptx(
    name = "portable",
    src = "utility.cu",
    hdrs = HEADERS,
    symbol = "tl_portable_utility_image",
)

tl_library(
    name = "utility",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":native",
        ":portable",
        "//kernels/plan",
    ],
)
