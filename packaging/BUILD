load(":libraries.bzl", "library_object", "shared_library")
load(":tarball.bzl", "tarball")

# Keeps all this out of //..., where the sanitizers' builds would have no use for it.
MANUAL = ["manual"]

SYSTEM_LIBRARIES = [
    "-ldl",
    "-lm",
]

library_object(
    name = "tideline",
    library = "//:tideline",
    tags = MANUAL,
)

# The same object for the benchmarks, which so measure the code that is installed.
cc_library(
    name = "merged",
    srcs = [":tideline"],
    linkopts = SYSTEM_LIBRARIES,
    linkstatic = True,
    tags = MANUAL,
    deps = [
        "//include:tideline",
        "@jemalloc",
    ],
)

alias(
    name = "benchmarked",
    actual = select({
        "//tools:sanitized": "//:tideline",
        "//conditions:default": ":merged",
    }),
    tags = MANUAL,
    visibility = ["//bench:__pkg__"],
)

filegroup(
    name = "archive",
    srcs = [":tideline"],
    output_group = "archive",
    tags = MANUAL,
)

shared_library(
    name = "libtideline.so.0",
    srcs = [":tideline"],
    linkopts = SYSTEM_LIBRARIES,
    tags = MANUAL,
    version_map = "tideline.map",
    visibility = ["//python:__pkg__"],
    deps = ["@jemalloc"],
)

shared_library(
    name = "libtideline_torch.so",
    srcs = [":libtideline.so.0"],
    linkopts = [
        "-ldl",
        "-lstdc++",
    ],
    tags = MANUAL,
    version_map = "//integrations/pytorch:exports.map",
    visibility = ["//python:__pkg__"],
    deps = ["//integrations/pytorch:hooks"],
)

tarball(
    name = "tarball",
    out = "tideline.tar.gz",
    files = {
        ":archive": "lib/",
        ":libtideline.so.0": "lib/",
        ":libtideline_torch.so": "lib/",
        "TidelineConfig.cmake": "lib/cmake/Tideline/",
        "TidelineConfigVersion.cmake.in": "lib/cmake/Tideline/",
        "jansson.LICENSE": "share/licenses/jansson/LICENSE",
        "jemalloc.COPYING": "share/licenses/jemalloc/COPYING",
        "tideline.pc.in": "lib/pkgconfig/",
        "//bench:matmul": "bin/tideline-bench-matmul",
        "//bench:pool": "bin/tideline-bench-pool",
        "//bench:semaphores": "bin/tideline-bench-semaphores",
        "//bench:shapes": "share/tideline/bench/shapes/",
        "//bench:stress": "bin/tideline-stress",
        "//bench:traces": "share/tideline/bench/traces/",
        "//examples:first.c": "share/tideline/examples/",
        "//examples:tideline-info": "bin/",
        "//include:headers": "include/tideline/",
        "//integrations/pytorch:measure.py": "share/tideline/pytorch/",
        "//integrations/pytorch:tideline_torch.py": "lib/python/",
        "@jansson//:lib/libjansson.so.4": "lib/tideline/",
        "@jemalloc//:lib/libjemalloclocal.so.2": "lib/",
    },
    tags = MANUAL,
    visibility = ["//:__pkg__"],
)
