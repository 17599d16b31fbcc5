load("//tools:build_defs.bzl", "tl_library")

_HEADERS = [
    "hazards.h",
    "region.h",
]

tl_library(
    name = "hazards",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = _HEADERS,
    ),
    hdrs = _HEADERS,
    visibility = [
        "//scheduler/program:__pkg__",
        "//tests/shim:__subpackages__",
    ],
    deps = ["//base"],
)
