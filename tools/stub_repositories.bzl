"""Stand-ins for the repositories that Bazel's toolchain files load and a C build never uses.

With them Bazel downloads nothing. A workspace that has the real ones does not call this macro.
"""

def _stub_repository_impl(ctx):
    ctx.file("BUILD")
    ctx.file(ctx.attr.path.rpartition("/")[0] + "/BUILD" if "/" in ctx.attr.path else "BUILD")
    template = "def {0}(**kwargs):\n    " + ("native.{0}(**kwargs)" if ctx.attr.forward else "pass")
    ctx.file(ctx.attr.path, "".join([template.format(name) + "\n" for name in ctx.attr.macros]))

_stub_repository = repository_rule(
    implementation = _stub_repository_impl,
    attrs = {
        "forward": attr.bool(doc = "Whether the macros call the native rules or do nothing."),
        "macros": attr.string_list(mandatory = True),
        "path": attr.string(mandatory = True, doc = "The .bzl file that defines the macros."),
    },
)

def tideline_stub_repositories():
    """Defines rules_cc, bazel_skylib, rules_python and rules_license as stubs."""
    _stub_repository(
        name = "rules_cc",
        path = "cc/defs.bzl",
        macros = ["cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"],
        forward = True,
    )
    _stub_repository(name = "bazel_skylib", path = "bzl_library.bzl", macros = ["bzl_library"])
    _stub_repository(name = "rules_python", path = "python/defs.bzl", macros = ["py_binary", "py_test"])
    _stub_repository(name = "rules_license", path = "rules/license.bzl", macros = ["license"])
