load("//tools:build_defs.bzl", "tl_library")

package(default_visibility = ["//packaging:__pkg__"])

exports_files([
    "exports.map",
    "measure.py",
    "tideline_torch.py",
])

# These two leave it to their user to link the library, in its static or its shared form.
tl_library(
    name = "allocator",
    srcs = [
        "allocator.c",
        "blocks.c",
        "blocks.h",
        "errors.c",
        "errors.h",
        "graph_pools.c",
        "graph_pools.h",
        "mem_pools.c",
    ],
    hdrs = [
        "allocator.h",
        "mem_pools.h",
    ],
    deps = ["//include:tideline"],
    alwayslink = True,
)

cc_library(
    name = "hooks",
    srcs = ["hooks.cc"],
    copts = [
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Werror",
    ],
    linkopts = ["-ldl"],
    linkstatic = True,
    visibility = [
        "//packaging:__pkg__",
        "//tests/pool:__pkg__",
    ],
    deps = [":allocator"],
    alwayslink = True,
)
