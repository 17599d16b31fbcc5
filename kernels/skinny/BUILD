load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_library")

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
        "skinny.h",
    ]) + ["//kernels/hopper:headers"],
    archs = ["90a"],
    symbol = "tl_skinny_%s_image" % image,
) for image in [
    "bf16",
    "f16",
]]

tl_library(
    name = "skinny",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":bf16",
        ":f16",
        "//kernels/hopper",
    ],
)
