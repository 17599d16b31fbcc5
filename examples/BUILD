load("//tools:build_defs.bzl", "tl_binary")

exports_files(["first.c"])

tl_binary(
    name = "first",
    srcs = ["first.c"],
    deps = ["//:tideline"],
)

tl_binary(
    name = "pipeline",
    srcs = ["pipeline.c"],
    deps = ["//:tideline"],
)

tl_binary(
    name = "tideline-info",
    srcs = ["info.c"],
    visibility = ["//visibility:public"],
    deps = ["//:tideline"],
)

[
    sh_test(
        name = name + "_test",
        size = "small",
        srcs = ["check_output.sh"],
        args = [
            name,
            "$(rootpath %s)" % program,
        ],
        data = [program],
    )
    for name, program in [
        ("first", ":first"),
        ("pipeline", ":pipeline"),
        ("serve", "//examples/serve"),
        ("info", ":tideline-info"),
    ]
]
