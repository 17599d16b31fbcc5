"""The installed forms of the library, which all come from one object file."""

_TOOLCHAIN = attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain")

def _libraries(target):
    inputs = target[CcInfo].linking_context.linker_inputs.to_list()
    return [library for input in inputs for library in input.libraries]

def _objects(target):
    return [file for library in _libraries(target) for file in library.pic_objects or library.objects]

def _library_object_impl(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    objects = _objects(ctx.attr.library)
    merged = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    archive = ctx.actions.declare_file("lib%s.a" % ctx.label.name)

    # The result is ordinary machine code, optimised across files, that any linker can use. Its
    # internal names are local, so they cannot clash with a program's.
    ctx.actions.run_shell(
        command = """
set -eu
cc=$1 objcopy=$2 ar=$3 merged=$4 archive=$5
shift 5
"$cc" -r -nostdlib -fPIC -flto=auto -flinker-output=nolto-rel -o "$merged" "$@"
"$objcopy" --localize-hidden --strip-debug --wildcard --remove-section='.gnu.*lto_*' "$merged"
"$ar" rcsD "$archive" "$merged"
""",
        arguments = [ctx.actions.args().add_all([
            toolchain.compiler_executable,
            toolchain.objcopy_executable,
            toolchain.ar_executable,
            merged,
            archive,
        ] + objects)],
        inputs = depset(objects, transitive = [toolchain.all_files]),
        outputs = [merged, archive],
        mnemonic = "MergeObjects",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([merged])), OutputGroupInfo(archive = depset([archive]))]

library_object = rule(
    doc = "Links all of a library's code into NAME.pic.o. Output group `archive` is libNAME.a.",
    implementation = _library_object_impl,
    attrs = {
        "library": attr.label(mandatory = True, providers = [CcInfo]),
        "_toolchain": _TOOLCHAIN,
    },
)

def _shared_library_impl(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    output = ctx.actions.declare_file(ctx.label.name)
    inputs = [file for dep in ctx.attr.deps for file in _objects(dep)] + ctx.files.srcs
    for dep in ctx.attr.deps:
        inputs += [library.dynamic_library for library in _libraries(dep) if library.dynamic_library]
    args = ctx.actions.args()
    args.add_all(["-shared", "-fno-lto", "-pthread", "-o", output, "-Wl,-soname," + output.basename])
    args.add_all(["-Wl,-rpath,$ORIGIN", "-Wl,--as-needed,--strip-debug,-z,defs,-z,relro,-z,now"])
    args.add(ctx.file.version_map, format = "-Wl,--version-script=%s")
    args.add_all(inputs + ctx.attr.linkopts)
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        arguments = [args],
        inputs = depset(inputs + [ctx.file.version_map], transitive = [toolchain.all_files]),
        outputs = [output],
        mnemonic = "LinkShared",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

shared_library = rule(
    doc = """A library whose soname is NAME, and which finds those that it needs beside itself.

A cc_binary would also search folders of Bazel's output tree, wherever it was installed.""",
    implementation = _shared_library_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "linkopts": attr.string_list(),
        "srcs": attr.label_list(doc = "Object files and shared libraries."),
        "version_map": attr.label(mandatory = True, allow_single_file = True),
        "_toolchain": _TOOLCHAIN,
    },
)
