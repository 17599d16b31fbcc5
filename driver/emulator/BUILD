load("//tools:build_defs.bzl", "tl_library")

tl_library(
    name = "emulator",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["emulator.h"],
    ),
    hdrs = ["emulator.h"],
    visibility = [
        "//scheduler:__subpackages__",
        "//tests/shim:__subpackages__",
        "//tools/tune:__pkg__",
    ],
    deps = [
        "//base",
        "//driver",
        "//include:tideline",
    ],
)
