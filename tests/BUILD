load("//tools:build_defs.bzl", "tl_test")

INTERNALS = [
    "tlsf_test.cc",
    "loader_test.cc",
    "min_heap_test.cc",
    "tree_test.cc",
    "workers_test.cc",
]

# The public API, on the emulator and on a GPU.
tl_test(
    name = "api_test",
    size = "medium",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = INTERNALS,
    ),
    linkopts = ["-ldl"],
    shard_count = 4,
    deps = [
        "//tests/own_kernels",
        "//tests/shim:cuda_caller",
        "//tests/shim:priority",
        "//tests/support",
    ],
)

tl_test(
    name = "internals_test",
    size = "small",
    srcs = INTERNALS,
    data = ["//tests/shim:libfake_cuda.so"],
    linkopts = [
        "-ldl",
        "-Wl,--wrap=pthread_detach",
        "-Wl,--wrap=pthread_mutex_unlock",
    ],
    deps = [
        "//tests/shim:internals",
        "//tests/support",
    ],
)
