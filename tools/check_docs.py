"""check_docs.py [FOLDER]: finds what the docs mention and the checkout no longer has.

In Markdown it checks links and their anchors, and the files, Bazel packages and tl_ names that
stand in backquotes. In every other file it checks the paths of doc pages.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_SUFFIXES = (".c", ".h", ".cc", ".cu", ".cuh", ".py", ".bzl")
FENCE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
NAME = re.compile(r"\b(?:tl|TL)_\w*[A-Za-z0-9]\b")


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


class Checkout:
    def __init__(self, root: Path) -> None:
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=root, text=True).split("\0")
        self.root = root
        self.texts = {
            path: (root / path).read_text(errors="replace")
            for path in listed
            if (root / path).is_file() and "/released/" not in path
        }
        self.folders = {path.split("/")[0] for path in self.texts if "/" in path}
        code = (text for path, text in self.texts.items() if path.endswith(SOURCE_SUFFIXES))
        self.names = {name for text in code for name in NAME.findall(text)}

    def has_link(self, page: str, link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = (self.root / page).parent / path if path else self.root / page
        return target.exists() and (not anchor or anchor in anchors(target.read_text()))

    def has_word(self, word: str) -> bool:
        """True too for a word that is no path. A source file may be given by its path's end."""
        if label := re.fullmatch(r"//([\w/]*)(:[\w-]+)?", word):
            return (self.root / label[1] / "BUILD").exists()
        is_placeholder = re.search(r"\b(?!BUILD|README)[A-Z]{3,}", word)
        if is_placeholder or not re.fullmatch(r"[\w./-]+", word):
            return True
        if "/" in word and word.split("/")[0] in self.folders and (self.root / word).exists():
            return True
        if word.endswith(SOURCE_SUFFIXES):
            ours = (f"/{path}".endswith(f"/{word}") for path in self.texts)
            included = (f"#include <{word}>" in text for text in self.texts.values())
            return any(ours) or any(included)
        return "/" not in word or word.split("/")[0] not in self.folders

    def missing(self, path: str) -> Iterator[str]:
        text = self.texts[path]
        if not path.endswith(".md"):
            pages = re.findall(r"\bdocs/[\w/-]+\.md", text)
            yield from (page for page in pages if page not in self.texts)
            return
        prose = FENCE.sub("", text)
        links = re.findall(r"\]\(([^):\s]+)\)", prose)
        yield from (link for link in links if not self.has_link(path, link))
        for span in re.findall(r"`([^`]+)`", prose):
            yield from (word for word in span.split() if not self.has_word(word))
            yield from (name for name in NAME.findall(span) if name not in self.names)


def main() -> int:
    checkout = Checkout(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent)
    found = [(path, what) for path in checkout.texts for what in checkout.missing(path)]
    for path, what in found:
        print(f"{path}: {what} does not exist")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
