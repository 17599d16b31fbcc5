load("//tools:build_defs.bzl", "tl_cuda_fatbin", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
    "//tools/tune:__pkg__",
])

filegroup(
    name = "headers",
    srcs = glob([
        "*.cuh",
        "table.h",
    ]) + ["//kernels/common:headers"],
)

# One image each, so that they compile in parallel.
[tl_cuda_fatbin(
    name = image,
    src = image + ".cu",
    hdrs = [":headers"],
    archs = ["90a"],
    # A jump to code that is not in the cache takes about 60 ns, and a tree of them five times that.
    copts = ["--jump-table-density=0"],
    symbol = "tl_hopper_%s_image" % image,
) for image in [
    "bf16",
    "f16",
    "packed_bf16",
    "packed_f16",
]]

tl_library(
    name = "hopper",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":bf16",
        ":f16",
        ":packed_bf16",
        ":packed_f16",
        "//kernels/plan",
        "//kernels/twins",
    ],
)
