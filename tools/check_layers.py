"""check_layers.py [SOURCE=OBJECT...]: fails if the library's folders call each other in a circle.

Bazel refuses a circle of includes, but the public headers let any folder call any other. So this
reads the symbols of the object files. With no arguments, it builds and checks the library.
"""

import graphlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path


def library_objects() -> dict[str, str]:
    os.chdir(Path(__file__).resolve().parent.parent)
    subprocess.run(["tools/bazel", "build", "--noshow_progress", "//examples:first"], check=True)
    query = [
        "tools/bazel",
        "aquery",
        "--output=jsonproto",
        "mnemonic(CppCompile, deps(//:tideline))",
    ]
    objects = {}
    for action in json.loads(subprocess.check_output(query))["actions"]:
        after = dict(pairwise(action["arguments"]))
        objects[after["-c"]] = after["-o"]
    return objects


def symbols(path: str, which: str) -> list[str]:
    listing = subprocess.check_output(["nm", "--extern-only", "-P", which, path], text=True)
    return [line.split()[0] for line in listing.splitlines()]


def main() -> int:
    objects = dict(pair.split("=", 1) for pair in sys.argv[1:]) or library_objects()
    homes = {
        name: source for source, path in objects.items() for name in symbols(path, "--defined-only")
    }
    # For each folder, the other folders that it uses, and the uses.
    uses: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for source, path in objects.items():
        for name in symbols(path, "--undefined-only"):
            user, owner = os.path.dirname(source), os.path.dirname(homes.get(name, source))
            if user != owner:
                uses[user][owner].append(f"{source} uses {name} of {homes[name]}")
    try:
        print("from the bottom up:", *graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        print("these folders form a circle:", *error.args[1])
        for owner, user in pairwise(error.args[1]):
            print(*uses[user][owner][:5], sep="\n")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
