load("//tools:build_defs.bzl", "tl_binary")

tl_binary(
    name = "first",
    srcs = ["first.c"],
    deps = ["//:tideline"],
)
