"""Rules that compile a CUDA file to a fatbin and turn the fatbin into C source."""

def _gencode(arch):
    if arch.startswith("ptx"):
        return "-gencode=arch=compute_{0},code=compute_{0}".format(arch.removeprefix("ptx"))
    return "-gencode=arch=compute_{0},code=sm_{0}".format(arch)

def _cuda_fatbin_impl(ctx):
    fatbin = ctx.actions.declare_file(ctx.label.name + ".fatbin")
    args = ctx.actions.args()
    args.add_all(["-O3", "-std=c++17", "-fatbin", "-Xfatbin=-compress-all", "-Werror=all-warnings"])
    args.add("-I" + (ctx.label.workspace_root or "."))
    args.add_all(ctx.attr.archs, map_each = _gencode)
    args.add_all(ctx.attr.copts)
    args.add("-o", fatbin)
    args.add(ctx.file.src)
    ctx.actions.run(
        executable = ctx.file._nvcc,
        arguments = [args],
        inputs = [ctx.file.src] + ctx.files.hdrs,
        outputs = [fatbin],
        mnemonic = "Nvcc",
        progress_message = "Compiling %{input} for " + ", ".join(ctx.attr.archs),
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([fatbin]))]

cuda_fatbin = rule(
    implementation = _cuda_fatbin_impl,
    attrs = {
        "archs": attr.string_list(mandatory = True, allow_empty = False),
        "copts": attr.string_list(),
        "hdrs": attr.label_list(allow_files = True),
        "src": attr.label(mandatory = True, allow_single_file = [".cu"]),
        "_nvcc": attr.label(default = "@cuda//:nvcc", allow_single_file = True),
    },
)

# A string literal compiles many times faster than a list of numbers.
_EMBED = r"""
set -euo pipefail
{
  echo "_Alignas(64) const unsigned char $1[] ="
  od -An -v -tx1 -w64 "$2" | sed 's/ /\\x/g; s/.*/"&"/'
  echo ";"
} >"$3"
"""

def _embedded_fatbin_impl(ctx):
    source = ctx.actions.declare_file(ctx.label.name + ".c")
    ctx.actions.run_shell(
        command = _EMBED,
        arguments = [ctx.attr.symbol, ctx.file.fatbin.path, source.path],
        inputs = [ctx.file.fatbin],
        outputs = [source],
        mnemonic = "EmbedFatbin",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([source]))]

embedded_fatbin = rule(
    implementation = _embedded_fatbin_impl,
    attrs = {
        # The exec configuration ignores sanitizer flags, so every config shares one run of nvcc.
        "fatbin": attr.label(mandatory = True, allow_single_file = True, cfg = "exec"),
        "symbol": attr.string(mandatory = True),
    },
)
