load("//tools:build_defs.bzl", "tl_binary", "tl_cuda_fatbin")

tl_cuda_fatbin(
    name = "image",
    src = "route.cu",
    hdrs = ["route.h"],
    archs = ["ptx75"],
    symbol = "route_image",
)

tl_binary(
    name = "serve",
    srcs = [
        "route.h",
        "serve.c",
    ],
    linkopts = ["-lm"],
    visibility = ["//examples:__pkg__"],
    deps = [
        ":image",
        "//:tideline",
    ],
)
