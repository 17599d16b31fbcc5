"""Fills tideline/_lib/ for the wheel: the libraries from Bazel, and cffi's view of the headers.

Nothing is compiled against Python, so one wheel serves every version. Run as a script, it makes
this folder usable as PYTHONPATH.
"""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import cffi
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "python/tideline/_lib"
HEADERS = ["tideline/emulator.h", "python/native/runner.h", "python/native/dlpack.h"]
# Inline functions, and all of the preprocessor but whole numbers, are beyond cffi.
SKIPPED = re.compile(
    r"^static inline .*?^}|^#(?!define \w+ \d+$)[^\n]*|\bTL_API\b", re.MULTILINE | re.DOTALL
)


def version() -> str:
    header = (ROOT / "include/tideline/version.h").read_text()
    return ".".join(re.findall(r"^#define TL_VERSION_[A-Z]+ (\d+)$", header, re.MULTILINE))


def declarations(header: str, seen: set[str]) -> str:
    """Those of a header, after those of the headers that it includes."""
    if header in seen:
        return ""
    seen.add(header)
    text = (ROOT / ("include" if header.startswith("tideline/") else "") / header).read_text()
    included = [
        declarations(name, seen) for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE)
    ]
    return "".join(included) + SKIPPED.sub("", text)


def bazel(*arguments: str) -> str:
    # A server that the build starts should not outlive the installation for long.
    command = [str(ROOT / "tools/bazel"), "--max_idle_secs=20", *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def fill() -> None:
    bazel("build", "--noshow_progress", "//python:libraries")
    files = bazel("cquery", "--noshow_progress", "--output=files", "//python:libraries")
    base = Path(bazel("info", "execution_root").strip())
    shutil.rmtree(TARGET, ignore_errors=True)
    TARGET.mkdir()
    for file in files.splitlines():
        shutil.copyfile(base / file, TARGET / Path(file).name)
    shutil.copyfile(ROOT / "packaging/jemalloc.COPYING", TARGET / "jemalloc.COPYING")
    ffi, seen = cffi.FFI(), set[str]()
    ffi.cdef("".join(declarations(header, seen) for header in HEADERS))
    ffi.set_source("declarations", None)
    ffi.emit_python_code(str(TARGET / "declarations.py"))


class Hook(BuildHookInterface):
    def initialize(self, _version: str, build_data: dict[str, Any]) -> None:
        fill()
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")


if __name__ == "__main__":
    fill()
