load("//tools:build_defs.bzl", "tl_test")

# What a server that runs for months needs, on the emulator and on a GPU.
tl_test(
    name = "server_test",
    size = "medium",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = [
        "-ldl",
        "-Wl,--wrap=clock_gettime",
        "-Wl,--wrap=pthread_create",
        "-Wl,--wrap=sched_yield",
    ],
    deps = [
        "//tests/shim:cuda_caller",
        "//tests/shim/sweep",
        "//tests/support",
    ],
)
