load("//tools:build_defs.bzl", "tl_binary", "tl_library")

package(default_visibility = ["//tests:__subpackages__"])

tl_library(
    name = "internals",
    testonly = True,
    srcs = [
        "tlsf.c",
        "loader.c",
        "min_heap.c",
        "tree.c",
        "workers.c",
    ],
    hdrs = [
        "fake_cuda.h",
        "tlsf.h",
        "loader.h",
        "min_heap.h",
        "tree.h",
        "workers.h",
    ],
    deps = [
        "//base",
        "//driver",
        "//pool/core",
    ],
)

tl_library(
    name = "cuda_caller",
    testonly = True,
    srcs = ["cuda_caller.c"],
    hdrs = ["cuda_caller.h"],
    deps = [
        "//driver",
        "//driver/emulator",
    ],
)

tl_binary(
    name = "libfake_cuda.so",
    testonly = True,
    srcs = [
        "fake_cuda.c",
        "fake_cuda.h",
    ],
    linkshared = True,
)

tl_library(
    name = "priority",
    testonly = True,
    srcs = ["priority.c"],
    hdrs = ["priority.h"],
    deps = ["//pool/core"],
)
