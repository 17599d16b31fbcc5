"""Rules that compile a CUDA file to a fatbin or to PTX, and turn the result into C source."""

def _gencode(arch):
    if arch.startswith("ptx"):
        return "-gencode=arch=compute_{0},code=compute_{0}".format(arch.removeprefix("ptx"))
    return "-gencode=arch=compute_{0},code=sm_{0}".format(arch)

def _cuda_fatbin_impl(ctx):
    fatbin = ctx.actions.declare_file(ctx.label.name + ".fatbin")
    args = ctx.actions.args()
    args.add_all(["-O3", "-std=c++17", "-Werror=all-warnings"])
    args.add_all(["-cubin"] if ctx.attr.cubin else ["-fatbin", "-Xfatbin=-compress-all"])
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
        "cubin": attr.bool(),
        "hdrs": attr.label_list(allow_files = True),
        "src": attr.label(mandatory = True, allow_single_file = [".cu"]),
        "_nvcc": attr.label(default = "@cuda//:nvcc", allow_single_file = True),
    },
)

def _cuda_ptx_impl(ctx):
    ptx = ctx.actions.declare_file(ctx.label.name + ".ptx")
    args = ctx.actions.args()
    args.add_all(["-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_50", "-S", "-O2"])

    # A path with no toolkit in it keeps the PTX version from following the machine's.
    args.add_all(["-nocudainc", "-nocudalib", "--cuda-path=/nonexistent", "-ffreestanding"])

    # PTX 6.0 is the first to have the warp instructions that name their lanes.
    args.add_all(["-Xclang", "-target-feature", "-Xclang", "+ptx60"])
    args.add_all(["-std=c++17", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror"])
    args.add("-I" + (ctx.label.workspace_root or "."))
    args.add("-o", ptx)
    args.add(ctx.file.src)
    ctx.actions.run(
        executable = ctx.file._clang,
        arguments = [args],
        inputs = [ctx.file.src] + ctx.files.hdrs,
        outputs = [ptx],
        mnemonic = "ClangPtx",
        progress_message = "Compiling %{input} to portable PTX",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([ptx]))]

cuda_ptx = rule(
    implementation = _cuda_ptx_impl,
    attrs = {
        "hdrs": attr.label_list(allow_files = True),
        "src": attr.label(mandatory = True, allow_single_file = [".cu"]),
        "_clang": attr.label(default = "@cuda//:clang", allow_single_file = True),
    },
)

# A string literal compiles many times faster than a list of numbers, and ends PTX with its zero.
_EMBED = r"""
set -euo pipefail
{
  echo "_Alignas(64) const unsigned char $1[] ="
  od -An -v -tx1 -w64 "$2" | sed 's/ /\\x/g; s/.*/"&"/'
  echo ";"
  echo "const unsigned long $1_size = sizeof $1 - 1;"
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
