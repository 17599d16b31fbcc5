load("//tools:build_defs.bzl", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

tl_library(
    name = "twins",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/plan",
    ],
)
