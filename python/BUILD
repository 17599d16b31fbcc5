load("//packaging:libraries.bzl", "shared_library")
load("//tools:build_defs.bzl", "tl_library")

MANUAL = ["manual"]

tl_library(
    name = "native",
    srcs = glob([
        "native/*.c",
        "native/*.h",
    ]),
    tags = MANUAL,
    deps = ["//include:tideline"],
)

shared_library(
    name = "libtideline_python.so",
    srcs = ["//packaging:libtideline.so.0"],
    tags = MANUAL,
    version_map = "native/exports.map",
    deps = [":native"],
)

# What build_hook.py puts in the wheel.
filegroup(
    name = "libraries",
    srcs = [
        ":libtideline_python.so",
        "//packaging:libtideline.so.0",
        "//packaging:libtideline_torch.so",
        "@jemalloc//:lib/libjemalloclocal.so.2",
    ],
    tags = MANUAL,
)
