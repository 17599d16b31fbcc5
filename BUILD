# The library's code is in the folders below this one; docs/building.md describes the build.

exports_files([".clang-tidy"])
