"""The rule that packs the installed files."""

def _tarball_impl(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    output = ctx.actions.declare_file(ctx.attr.out)
    args = ctx.actions.args().add(output).add(toolchain.strip_executable)
    for target, place in ctx.attr.files.items():
        for file in target.files.to_list():
            args.add(file).add(place + file.basename if place.endswith("/") else place)
    ctx.actions.run(
        executable = ctx.file._assemble,
        arguments = [args],
        inputs = depset(ctx.files.files, transitive = [toolchain.all_files]),
        outputs = [output],
        mnemonic = "Package",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

tarball = rule(
    implementation = _tarball_impl,
    attrs = {
        "files": attr.label_keyed_string_dict(
            allow_files = True,
            doc = "Each target's path in the package, or a folder that ends in a slash.",
        ),
        "out": attr.string(mandatory = True),
        "_assemble": attr.label(default = ":assemble", allow_single_file = True),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)
