load("//tools:build_defs.bzl", "tl_binary", "tl_library")

package(default_visibility = ["//tests/pool:__pkg__"])

tl_library(
    name = "pool",
    testonly = True,
    srcs = ["shim.c"],
    hdrs = ["shim.h"],
    deps = [
        "//pool/backend",
        "//pool/core",
    ],
)

tl_binary(
    name = "libplugin.so",
    testonly = True,
    srcs = ["plugin.c"],
    linkshared = True,
    deps = ["//:tideline"],
)

tl_binary(
    name = "plugin_host",
    testonly = True,
    srcs = ["plugin_host.c"],
    linkopts = ["-ldl"],
)
