load("//tools:build_defs.bzl", "tl_binary", "tl_cuda_fatbin", "tl_cuda_ptx", "tl_library")

package(default_visibility = ["//tests/bench:__pkg__"])

_DEVICE = [
    "device",
    "peer_cuda",
    "symbols",
]

_GEMM_HOST = [
    "cases",
    "checker",
    "grid",
    "summary",
    "values",
]

_POOL_HOST = [
    "ranges",
    "script",
]

# What the programs share and what needs no device: options, files, timing and output.
tl_library(
    name = "common",
    srcs = glob(
        ["common/*.c"],
        exclude = ["common/%s.c" % name for name in _DEVICE],
    ),
    hdrs = glob(
        ["common/*.h"],
        exclude = ["common/%s.h" % name for name in _DEVICE],
    ),
    linkopts = ["-lm"],
    deps = [
        "//include:tideline",
        "@jansson",
    ],
)

# The commit that the programs record. No test links it, so a new commit relinks only the programs.
genrule(
    name = "commit",
    outs = ["commit.c"],
    cmd = """
commit=$$(sed -n 's/^STABLE_TIDELINE_COMMIT //p' bazel-out/stable-status.txt)
printf 'const char bench_commit[] = "%s";\\n' "$${commit:-unknown}" >$@
""",
    stamp = 1,
)

# The device under test, and the driver for its peers.
tl_library(
    name = "device",
    srcs = ["common/%s.c" % name for name in _DEVICE] + [":commit"],
    hdrs = ["common/%s.h" % name for name in _DEVICE],
    linkopts = ["-ldl"],
    deps = [
        ":common",
        "//packaging:benchmarked",
        "@cuda//:headers",
    ],
)

# The matmul cases, their inputs and their checker.
tl_library(
    name = "gemm_cases",
    srcs = ["gemm/%s.c" % name for name in _GEMM_HOST],
    hdrs = ["gemm/%s.h" % name for name in _GEMM_HOST],
    visibility = [
        "//tests/bench:__pkg__",
        "//tools/tune:__pkg__",
    ],
    deps = [":common"],
)

filegroup(
    name = "shapes",
    srcs = glob(["shapes/*.csv"]),
    visibility = [
        "//packaging:__pkg__",
        "//tests/bench:__pkg__",
    ],
)

filegroup(
    name = "traces",
    srcs = glob(["traces/*.csv"]),
    visibility = ["//packaging:__pkg__"],
)

tl_binary(
    name = "matmul",
    srcs = glob(
        ["gemm/*"],
        exclude = ["gemm/%s.*" % name for name in _GEMM_HOST],
    ),
    data = [":shapes"],
    visibility = ["//visibility:public"],
    deps = [
        ":device",
        ":gemm_cases",
    ],
)

# The pool benchmark's traces and churns, and its check.
tl_library(
    name = "pool_scripts",
    srcs = ["pool/%s.c" % name for name in _POOL_HOST],
    hdrs = ["pool/%s.h" % name for name in _POOL_HOST],
    deps = [":common"],
)

tl_binary(
    name = "pool",
    srcs = glob(
        ["pool/*"],
        exclude = ["pool/%s.*" % name for name in _POOL_HOST],
    ),
    data = [":traces"],
    visibility = ["//visibility:public"],
    deps = [
        ":device",
        ":pool_scripts",
    ],
)

tl_cuda_fatbin(
    name = "semaphores_peer",
    src = "semaphores/kernels.cu",
    hdrs = ["semaphores/work.h"],
    archs = [
        "80",
        "90",
        "ptx80",
    ],
    symbol = "sem_peer_image",
)

tl_binary(
    name = "semaphores",
    srcs = glob([
        "semaphores/*.c",
        "semaphores/*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        ":device",
        ":semaphores_peer",
    ],
)

tl_cuda_ptx(
    name = "stress_kernel",
    src = "stress/mix.cu",
    hdrs = ["stress/mix.h"],
    symbol = "stress_mix_image",
)

tl_library(
    name = "stress_trend",
    srcs = ["stress/trend.c"],
    hdrs = ["stress/trend.h"],
    linkopts = ["-lm"],
)

tl_binary(
    name = "stress",
    srcs = glob(
        ["stress/*.c", "stress/*.h"],
        exclude = ["stress/trend.*"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        ":device",
        ":stress_kernel",
        ":stress_trend",
    ],
)
