"""The macros that every BUILD file uses. Attributes not named here go to the native rule."""

load(":fatbin.bzl", "cuda_fatbin", "cuda_ptx", "embedded_fatbin")

# A warning from another compiler must not stop a workspace that only depends on this one.
_WERROR = [] if Label("//:tideline").workspace_name else ["-Werror"]

_COPTS = ["-D_GNU_SOURCE", "-Wall", "-Wextra"] + _WERROR + ["-pthread", "-fPIC"]

_C_COPTS = _COPTS + ["-std=c11", "-fvisibility=hidden"]

# Optimising GoogleTest's templates costs more time than the tests would save.
_TEST_COPTS = _COPTS + ["-std=c++17", "-O0"]

_LINKOPTS = ["-pthread"]

# A relocated program in bin/ finds its shared libraries in lib/. The package keeps those that only
# its own programs need in lib/tideline/, where they cannot take the place of a user's.
_PROGRAM_LINKOPTS = _LINKOPTS + ["-fno-lto", "-Wl,-rpath,$$ORIGIN/../lib:$$ORIGIN/../lib/tideline"]

def tl_library(name, copts = [], linkopts = [], **kwargs):
    """A C11 library, linked statically into whatever uses it."""
    native.cc_library(
        name = name,
        copts = _C_COPTS + copts,
        linkopts = _LINKOPTS + linkopts,
        linkstatic = True,
        **kwargs
    )

def tl_binary(name, copts = [], linkopts = [], **kwargs):
    """A C11 program."""
    native.cc_binary(
        name = name,
        copts = _C_COPTS + copts,
        linkopts = _PROGRAM_LINKOPTS + linkopts,
        linkstatic = True,
        **kwargs
    )

def tl_test_library(name, srcs = [], copts = [], deps = [], **kwargs):
    """A C++17 library for tests, on GoogleTest."""
    native.cc_library(
        name = name,
        testonly = True,
        srcs = srcs,
        copts = _TEST_COPTS + copts,
        linkstatic = True,
        deps = deps + [Label("@googletest//:gtest")],
        **kwargs
    )

def tl_test(name, srcs, copts = [], linkopts = [], deps = [], data = [], **kwargs):
    """A C++17 GoogleTest program. Its name ends in _test, which is how a bundle tells it apart.

    Each FILE_test.cc also gets a manual target, FILE_test_alone, that builds only its own cases.
    """
    if not name.endswith("_test"):
        fail("the name of a tl_test must end in _test, but it is '%s'" % name)
    library = {"alwayslink": True, "copts": copts, "visibility": ["//visibility:private"]}
    program = {"data": data, "linkopts": _PROGRAM_LINKOPTS + linkopts, "linkstatic": True}
    main = [Label("@googletest//:gtest_main")]
    tl_test_library(
        name = name + "_shared",
        srcs = [src for src in srcs if src.endswith(".cc") and not src.endswith("_test.cc")],
        hdrs = [src for src in srcs if src.endswith(".h")],
        deps = deps,
        **library
    )
    files = [src.removesuffix(".cc") for src in srcs if src.endswith("_test.cc")]
    for file in files:
        tl_test_library(name = file + "_cases", srcs = [file + ".cc"], deps = [name + "_shared"] + deps, **library)
        native.cc_test(name = file + "_alone", deps = [file + "_cases"] + main, tags = ["manual"], **program)
    native.cc_test(name = name, deps = [file + "_cases" for file in files] + main, **(program | kwargs))

def tl_cuda_fatbin(name, src, symbol, archs, hdrs = [], copts = [], cubin = False, **kwargs):
    """A C library that defines `const unsigned char SYMBOL[]`, a fatbin aligned to 64 bytes.

    Its size is `const unsigned long SYMBOL_size`.

    Args:
      name: the library's name.
      src: the .cu file.
      symbol: the array's name.
      archs: what to compile for, such as "80" or "90a" for SASS and "ptx80" for PTX.
      hdrs: the files that src includes, by their workspace paths.
      copts: more options for nvcc.
      cubin: gives a bare cubin, for one arch.
      **kwargs: passed to tl_library.
    """

    # Without the tag, //... would run nvcc a second time, in the target configuration.
    internal = {
        "tags": ["manual"],
        "testonly": kwargs.get("testonly"),
        "visibility": ["//visibility:private"],
    }
    cuda_fatbin(name = name + "_image", src = src, hdrs = hdrs, archs = archs, copts = copts, cubin = cubin, **internal)
    embedded_fatbin(name = name + "_source", fatbin = name + "_image", symbol = symbol, **(internal | {"visibility": None}))
    tl_library(name = name, srcs = [name + "_source"], copts = ["-fno-lto"], **kwargs)

def tl_cuda_ptx(name, src, symbol, hdrs = [], **kwargs):
    """Like tl_cuda_fatbin, but SYMBOL is PTX text for sm_50, from clang without CUDA's headers."""
    internal = {"tags": ["manual"], "visibility": ["//visibility:private"]}
    cuda_ptx(name = name + "_image", src = src, hdrs = hdrs, **internal)
    embedded_fatbin(name = name + "_source", fatbin = name + "_image", symbol = symbol, **(internal | {"visibility": None}))
    tl_library(name = name, srcs = [name + "_source"], copts = ["-fno-lto"], **kwargs)

def tl_shared_images(name, images, **kwargs):
    """A shared library of GPU images. A program that links it first embeds none of them."""
    native.cc_binary(
        name = "lib%s.so" % name,
        srcs = [image + "_source" for image in images],
        copts = ["-fno-lto"],
        linkshared = True,
        tags = ["manual"],
    )
    native.cc_library(name = name, srcs = ["lib%s.so" % name], tags = ["manual"], **kwargs)
