load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "core",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//pool:__subpackages__",
        "//scheduler:__subpackages__",
        "//tests/shim:__subpackages__",
    ],
    deps = ["//pool/heap"],
    alwayslink = True,
)
