# The library's code is in the folders below this one; docs/internals/building.md describes the build.

exports_files([".clang-tidy"])

# The whole library. Programs include only its public headers, "tideline/...".
alias(
    name = "tideline",
    actual = "//scheduler",
    visibility = ["//visibility:public"],
)

# A relocatable tarball: see docs/guide/install.md.
alias(
    name = "package",
    actual = "//packaging:tarball",
    tags = ["manual"],
)
