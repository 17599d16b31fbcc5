load("//tools:build_defs.bzl", "tl_binary", "tl_test")

tl_binary(
    name = "libnvtx_tool.so",
    testonly = True,
    srcs = ["nvtx_tool.c"],
    linkshared = True,
    deps = ["@cuda//:nvtx"],
)

# TIDELINE_TRACE and NVTX. They stay on for the life of a process, so each case forks one.
tl_test(
    name = "tracing_test",
    size = "small",
    srcs = ["tracing_test.cc"],
    data = [":libnvtx_tool.so"],
    deps = [
        "//tests/support",
        "@jansson",
    ],
)
