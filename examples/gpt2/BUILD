load("//tools:build_defs.bzl", "tl_binary", "tl_cuda_fatbin")

tl_cuda_fatbin(
    name = "image",
    src = "kernels.cu",
    hdrs = ["kernels.h"],
    archs = [
        "80",
        "90",
        "ptx75",
    ],
    symbol = "gpt2_image",
)

tl_binary(
    name = "gpt2",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = ["-lm"],
    visibility = ["//tests/gpt2:__pkg__"],
    deps = [
        ":image",
        "//:tideline",
        "@jansson",
    ],
)
