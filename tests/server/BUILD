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
        "-Wl,--wrap=tl_count_lock_slowly",
        "-Wl,--wrap=tl_fence_record_late",
        "-Wl,--wrap=tl_fences_poll",
        "-Wl,--wrap=tl_lane_await_end_of_capture",
        "-Wl,--wrap=tl_lane_is_captured_slowly",
        "-Wl,--wrap=tl_min_heap_insert",
        "-Wl,--wrap=tl_tree_first_from",
        "-Wl,--wrap=tl_tree_insert",
        "-Wl,--wrap=tl_tree_next",
    ],
    deps = [
        "//tests/shim:cuda_caller",
        "//tests/shim/sweep",
        "//tests/support",
    ],
)
