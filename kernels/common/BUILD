load("//tools:build_defs.bzl", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

# What kernels include.
filegroup(
    name = "headers",
    srcs = glob([
        "*.cuh",
        "*.h",
    ]),
)

tl_library(
    name = "common",
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
)
