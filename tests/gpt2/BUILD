load("//tools:build_defs.bzl", "tl_test")

# Runs the GPT-2 example as a user would, on the emulator and on a GPU if there is one.
tl_test(
    name = "gpt2_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = ["//examples/gpt2"],
)
