load("//kernels:images.bzl", "ARCHS")
load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

HEADERS = [
    "pack.h",
    "quantize.h",
    "//kernels/common:headers",
]

tl_cuda_fatbin(
    name = "native",
    src = "narrow.cu",
    hdrs = HEADERS,
    archs = ARCHS,
    symbol = "tl_narrow_image",
)

tl_cuda_ptx(
    name = "portable",
    src = "narrow.cu",
    hdrs = HEADERS,
    symbol = "tl_portable_narrow_image",
)

tl_library(
    name = "narrow",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":native",
        ":portable",
        "//kernels/plan",
        "//kernels/twins",
    ],
)
