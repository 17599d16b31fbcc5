load("//tools:build_defs.bzl", "tl_test")

# Pools, views, staging and pitched transfers, on the emulator and on a GPU.
tl_test(
    name = "pool_test",
    size = "medium",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = [
        "//tests/shim/pool:libplugin.so",
        "//tests/shim/pool:plugin_host",
    ],
    deps = [
        "//integrations/pytorch:hooks",
        "//tests/shim:cuda_caller",
        "//tests/shim/pool",
        "//tests/support",
    ],
)
