"""What the scripts of this folder share: finding a checkpoint, and running the C program."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

BUILT_PROGRAM = Path(__file__).resolve().parent.parent.parent / "bazel-bin/examples/gpt2/gpt2"
# With the index, the program can say that a model is sharded.
WEIGHTS = ["model.safetensors", "model.safetensors.index.json"]
FILES = ["config.json", *WEIGHTS, "tokenizer.json", "vocab.json", "merges.txt"]


def existing_program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no {text}; run 'tools/bazel build //examples/gpt2'")
    return Path(text).absolute()


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument(
        "--program",
        type=existing_program,
        default=str(BUILT_PROGRAM),
        help="the C program (default: the one that Bazel built)",
    )
    return parser


def find_checkpoint(model: str) -> Path:
    """Takes a folder, or the name of a model on the Hugging Face Hub, which it downloads."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=FILES))
    except Exception as error:  # noqa: BLE001 - the client's errors share no narrower base.
        sys.exit(f"{model} is not a folder, and cannot be downloaded: {error}")


def command(
    program: Path, folder: Path, prompt: Sequence[int], options: Sequence[str]
) -> list[str]:
    return [str(program), *options, "--", str(folder), *map(str, prompt)]


def run(
    program: Path, folder: Path, prompt: Sequence[int], options: Sequence[str]
) -> tuple[list[int], dict[str, str]]:
    """Gives the new tokens, and the lines of --stats by their names. Exits if the program fails."""
    arguments = command(program, folder, prompt, ["--stats", *options])
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{program} ended with status {result.returncode}: {result.stderr}")
    lines = (line.partition(": ") for line in result.stderr.splitlines())
    return list(map(int, result.stdout.split())), {name: value for name, _, value in lines}
