load("//tools:build_defs.bzl", "tl_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/shim:__subpackages__",
])

tl_library(
    name = "plan",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//driver",
        "//include:tideline",
        "//kernels/common",
    ],
)
