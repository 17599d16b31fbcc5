"""@cuda, @jemalloc, @googletest and @jansson, found or installed by tools/deps."""

_DEPS = Label("//tools:deps")

_ENVIRON = ["CUDA_HOME", "TIDELINE_CACHE", "TIDELINE_NVCC", "XDG_CACHE_HOME"]

def _run(ctx, command):
    result = ctx.execute(command, timeout = 3600)
    if result.return_code != 0:
        fail("%s failed:\n%s" % (command[0], result.stderr))
    return result

def _locate(ctx, what):
    ctx.report_progress("Finding or installing " + what)
    return _run(ctx, [ctx.path(_DEPS), what]).stdout.strip()

def _copy(ctx, source, target):
    # Copies outlive the cache, and keep a library's $ORIGIN away from the prefix's C++ runtime.
    _run(ctx, ["mkdir", "-p", ctx.path(target).dirname])
    _run(ctx, ["cp", "-RL", source, target])

def _prebuilt_repository_impl(ctx):
    prefix = _locate(ctx, "libraries")
    for path in ctx.attr.paths:
        _copy(ctx, prefix + "/" + path, path)
    ctx.file("BUILD", ctx.attr.build, executable = False)

_prebuilt_repository = repository_rule(
    implementation = _prebuilt_repository_impl,
    attrs = {
        "build": attr.string(mandatory = True, doc = "The text of the BUILD file."),
        "paths": attr.string_list(mandatory = True, doc = "What to take from the prefix."),
    },
    environ = _ENVIRON,
)

_JEMALLOC_BUILD = """
exports_files(["lib/libjemalloclocal.so.2"])

cc_library(
    name = "jemalloc",
    srcs = ["lib/libjemalloclocal.so.2"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

_GOOGLETEST_BUILD = """
package(default_testonly = True, default_visibility = ["//visibility:public"])

cc_library(
    name = "gtest",
    srcs = ["lib/libgmock.so.1.17.0", "lib/libgtest.so.1.17.0"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
)

cc_library(
    name = "gtest_main",
    srcs = ["lib/libgtest_main.so.1.17.0"],
    deps = [":gtest"],
)
"""

# For the benchmarks, the GPT-2 example and the tests. The library does not link it.
_JANSSON_BUILD = """
exports_files(["lib/libjansson.so.4"])

cc_library(
    name = "jansson",
    srcs = ["lib/libjansson.so.4"],
    hdrs = glob(["include/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

_CUDA_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(["clang", "nvcc"])

cc_library(
    name = "headers",
    hdrs = glob(["include/*.h"]),
    includes = ["include"],
)

# Headers alone: they load a profiler's library when there is one.
cc_library(
    name = "nvtx",
    hdrs = glob(["include/nvtx3/**/*.h"]),
    includes = ["include"],
    linkopts = ["-ldl"],
)
"""

# The version is in the text so that a new toolkit at the same path rebuilds the kernels.
_NVCC_SCRIPT = """#!/bin/sh
# {version}
exec '{nvcc}' -ccbin '{cxx}' "$@"
"""

_CLANG_SCRIPT = """#!/bin/sh
# {version}
exec '{clang}' "$@"
"""

def _cuda_repository_impl(ctx):
    nvcc = _locate(ctx, "nvcc")
    cxx = _locate(ctx, "g++")

    # These two are used in place, so the rule has to run again if they change or vanish.
    ctx.watch(nvcc)
    ctx.watch(cxx)
    version = _run(ctx, [nvcc, "--version"]).stdout.strip().splitlines()[-1]
    ctx.file("nvcc", _NVCC_SCRIPT.format(version = version, nvcc = nvcc, cxx = cxx))

    clang = _locate(ctx, "clang")
    ctx.watch(clang)
    version = _run(ctx, [clang, "--version"]).stdout.splitlines()[0]
    ctx.file("clang", _CLANG_SCRIPT.format(version = version, clang = clang))

    # Host code gets the Driver API alone: including the runtime's headers fails to compile.
    folder = _locate(ctx, "cuda-include")
    if not ctx.path(folder + "/nvtx3").exists:
        fail("%s has no NVTX headers; set TIDELINE_NVCC=pinned to install a toolkit" % folder)
    for header in ["cuda.h", "cudaTypedefs.h", "nvtx3"]:
        _copy(ctx, folder + "/" + header, "include/" + header)
    ctx.file("BUILD", _CUDA_BUILD, executable = False)

_cuda_repository = repository_rule(implementation = _cuda_repository_impl, environ = _ENVIRON)

def tideline_repositories():
    """Defines the repositories that Tideline needs, except those that already exist."""
    if not native.existing_rule("cuda"):
        _cuda_repository(name = "cuda")
    if not native.existing_rule("jemalloc"):
        _prebuilt_repository(
            name = "jemalloc",
            paths = ["include/jemalloc", "lib/libjemalloclocal.so.2"],
            build = _JEMALLOC_BUILD,
        )
    if not native.existing_rule("googletest"):
        _prebuilt_repository(
            name = "googletest",
            paths = [
                "include/gmock",
                "include/gtest",
                "lib/libgmock.so.1.17.0",
                "lib/libgtest.so.1.17.0",
                "lib/libgtest_main.so.1.17.0",
            ],
            build = _GOOGLETEST_BUILD,
        )
    if not native.existing_rule("jansson"):
        _prebuilt_repository(
            name = "jansson",
            paths = ["include/jansson.h", "include/jansson_config.h", "lib/libjansson.so.4"],
            build = _JANSSON_BUILD,
        )
