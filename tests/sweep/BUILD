load("//tools:build_defs.bzl", "tl_test")

# Fails each driver call and each host allocation in turn. New steps go into steps.cc.
tl_test(
    name = "sweep_test",
    size = "medium",
    shard_count = 2,
    srcs = [
        "elastic_steps.cc",
        "fault.cc",
        "fault.h",
        "serving_steps.cc",
        "steps.cc",
        "steps.h",
        "sweep_test.cc",
        "trial.cc",
        "trial.h",
    ],
    deps = [
        "//tests/own_kernels",
        "//tests/shim:cuda_caller",
        "//tests/shim/sweep",
        "//tests/support",
    ],
)

# What a long run may cost in allocations, events and stack.
tl_test(
    name = "steady_test",
    size = "small",
    srcs = ["steady_test.cc"],
    deps = [
        "//tests/shim/sweep",
        "//tests/support",
    ],
)
