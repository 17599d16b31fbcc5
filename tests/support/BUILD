load("//tools:build_defs.bzl", "tl_test_library")

package(default_visibility = ["//tests:__subpackages__"])

tl_test_library(
    name = "support",
    srcs = [
        "fixture.cc",
        "objects.cc",
        "status.cc",
    ],
    hdrs = [
        "cuda_calls.h",
        "elastic.h",
        "fixture.h",
        "objects.h",
        "pools.h",
        "status.h",
    ],
    # The tests in a bundle share one copy of the GPU code.
    deps = select({
        "//tools:bundling": ["//kernels:shared_images"],
        "//conditions:default": [],
    }) + [
        ":data",
        "//:tideline",
    ],
)

# These loop over every element of large buffers, so they are worth optimising.
tl_test_library(
    name = "data",
    srcs = [
        "checkpoint.cc",
        "data.cc",
        "expert_layer.cc",
        "narrow_matmul.cc",
        "reference.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "data.h",
        "expert_layer.h",
        "narrow_matmul.h",
        "reference.h",
    ],
    copts = ["-O2"],
    deps = ["//include:tideline"],
)
