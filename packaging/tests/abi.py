"""abi.py CLANG OLD NEW: fails if the headers under NEW break a program built for those under OLD.

It compares function and callback types, enum and macro values, and struct layouts. A struct may
grow only if it starts with struct_size, and only past its old end, since an old program may leave
anything in its padding. A field named `reserved` was zero, so it may be given a meaning.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Field(NamedTuple):
    offset: int
    size: int
    type: str


@dataclass
class Struct:
    size: int
    fields: dict[str, Field] = field(default_factory=dict)


@dataclass
class Abi:
    names: dict[str, str] = field(default_factory=dict)  # Each one's type or value.
    structs: dict[str, Struct] = field(default_factory=dict)


def output_of(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def describe(clang: str, folder: Path) -> Abi:
    """Takes the names from clang's syntax tree, and the numbers from a program that prints them."""
    source = "".join(f'#include "{header}"\n' for header in sorted(folder.resolve().rglob("*.h")))
    compiler = [clang, "-std=c11", "-I", str(folder), "-x", "c", "-"]
    tree = json.loads(output_of([*compiler, "-fsyntax-only", "-Xclang", "-ast-dump=json"], source))
    macros = output_of([*compiler, "-E", "-dM"], source)
    constants = re.findall(r"^#define (TL_(?!API|VERSION)\w+) \S", macros, re.MULTILINE)

    abi = Abi()
    records: dict[str, list[dict[str, Any]]] = {}
    for node in tree["inner"]:
        name, kind, inner = node.get("name", ""), node["kind"], node.get("inner", [])
        if kind == "EnumDecl":
            constants += [item["name"] for item in inner if item["kind"] == "EnumConstantDecl"]
        elif not name.startswith("tl_"):
            continue
        elif kind in ("FunctionDecl", "TypedefDecl"):
            abi.names[name] = node["type"]["qualType"]
        elif kind == "RecordDecl" and node.get("completeDefinition"):
            records[name] = [item for item in inner if item["kind"] == "FieldDecl"]

    numbers = list(constants)
    for name, members in records.items():
        numbers.append(f"sizeof({name})")
        for member in (item["name"] for item in members):
            numbers += [f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})"]
    values = iter(evaluate(folder, source, numbers))
    abi.names |= {name: str(next(values)) for name in constants}
    for name, members in records.items():
        struct = abi.structs[name] = Struct(next(values))
        for item in members:
            struct.fields[item["name"]] = Field(
                next(values), next(values), item["type"]["qualType"]
            )
    return abi


def evaluate(folder: Path, source: str, expressions: list[str]) -> list[int]:
    prints = "".join(f'printf("%lld\\n", (long long)({each}));\n' for each in expressions)
    with tempfile.TemporaryDirectory() as scratch:
        probe = f"{scratch}/probe"
        program = f"#include <stdio.h>\n{source}int main(void) {{\n{prints}}}\n"
        output_of(["gcc", "-I", str(folder), "-x", "c", "-", "-o", probe], program)
        return [int(line) for line in output_of([probe]).split()]


def struct_breaks(name: str, old: Struct, new: Struct) -> Iterator[str]:
    if new.size < old.size or (new.size > old.size and "struct_size" not in old.fields):
        yield f"{name} had {old.size} bytes, and has {new.size}"
    for member, was in old.fields.items():
        if member != "reserved" and new.fields.get(member) != was:
            yield f"{name}.{member} was {was}, and is {new.fields.get(member, 'gone')}"
    start, size, _ = old.fields.get("reserved", Field(0, 0, ""))
    for member, now in new.fields.items():
        was_reserved = start <= now.offset and now.offset + now.size <= start + size
        if member not in old.fields and now.offset < old.size and not was_reserved:
            yield f"{name}.{member} is new, but lies within the old {old.size} bytes"


def breaks(old: Abi, new: Abi) -> Iterator[str]:
    for name, was in old.names.items():
        if new.names.get(name) != was:
            yield f"{name} was {was}, and is {new.names.get(name, 'gone')}"
    for name, struct in old.structs.items():
        yield from struct_breaks(name, struct, new.structs.get(name, Struct(0)))


def main() -> int:
    clang, old_folder, new_folder = sys.argv[1:]
    old = describe(clang, Path(old_folder))
    found = list(breaks(old, describe(clang, Path(new_folder))))
    print(*found, f"compared {len(old.names)} names and {len(old.structs)} structs", sep="\n")
    return 1 if found or not old.structs else 0


if __name__ == "__main__":
    sys.exit(main())
