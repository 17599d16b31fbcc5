load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_test_library")

tl_cuda_fatbin(
    name = "fatbin",
    testonly = True,
    src = "own.cu",
    archs = [
        "80",
        "ptx90",
    ],
    symbol = "own_fatbin",
)

tl_cuda_fatbin(
    name = "cubin",
    testonly = True,
    src = "own.cu",
    archs = ["90"],
    cubin = True,
    symbol = "own_cubin",
)

tl_cuda_ptx(
    name = "ptx",
    testonly = True,
    src = "own.cu",
    symbol = "own_ptx",
)

tl_test_library(
    name = "own_kernels",
    hdrs = ["own.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":cubin",
        ":fatbin",
        ":ptx",
        "//tests/support",
    ],
)
