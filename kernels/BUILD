load("//tools:build_defs.bzl", "tl_library", "tl_shared_images")

tl_shared_images(
    name = "shared_images",
    images = [
        "//kernels/experts:native",
        "//kernels/experts:portable",
        "//kernels/gemv:native",
        "//kernels/hopper:bf16",
        "//kernels/hopper:f16",
        "//kernels/hopper:packed_bf16",
        "//kernels/hopper:packed_f16",
        "//kernels/narrow:native",
        "//kernels/narrow:portable",
        "//kernels/tiled:bf16",
        "//kernels/tiled:f16",
        "//kernels/tiled:f32",
        "//kernels/tiled:portable",
        "//kernels/tiled:portable_ptx",
        "//kernels/tiled:tf32",
        "//kernels/utility:native",
        "//kernels/utility:portable",
    ],
    visibility = ["//tests/support:__pkg__"],
)

tl_library(
    name = "kernels",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//pool:__subpackages__",
        "//scheduler:__subpackages__",
        "//tests/shim:__subpackages__",
        "//tools/tune:__pkg__",
    ],
    deps = [
        "//kernels/experts",
        "//kernels/gemv",
        "//kernels/hopper",
        "//kernels/narrow",
        "//kernels/plan",
        "//kernels/tiled",
        "//kernels/utility",
    ],
)
