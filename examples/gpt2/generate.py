#!/usr/bin/env python3
"""Continues a text with GPT-2 on Tideline."""

import argparse
import json
import signal
import subprocess
import sys
from pathlib import Path

import program
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from tokenizers.decoders import DecodeStream

END_OF_TEXT = "<|endoftext|>"


def load_tokenizer(folder: Path) -> Tokenizer:
    whole, vocabulary, merges = (folder / n for n in ("tokenizer.json", "vocab.json", "merges.txt"))
    if not whole.exists() and not (vocabulary.exists() and merges.exists()):
        sys.exit(f"{folder} has neither tokenizer.json, nor vocab.json and merges.txt")
    try:
        if whole.exists():
            tokenizer = Tokenizer.from_file(str(whole))
        else:
            parts = ByteLevelBPETokenizer(str(vocabulary), str(merges))
            tokenizer = Tokenizer.from_str(parts.to_str())
    except Exception as error:  # noqa: BLE001 - the library raises nothing narrower.
        sys.exit(f"cannot read the tokenizer in {folder}: {error}")
    # Settings that were saved for training would cut or pad the prompt without a word.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if tokenizer.token_to_id(END_OF_TEXT) is not None:
        tokenizer.add_special_tokens([END_OF_TEXT])
    return tokenizer


def special_token(folder: Path, key: str) -> int | None:
    """An id from config.json. A model with a small vocabulary often keeps GPT-2's, which it lacks."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        token = config[key]
        return token if token in range(config["vocab_size"]) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None  # The program says what is wrong with a damaged file.


def print_text(arguments: list[str], tokenizer: Tokenizer, prompt: str, ids: list[int]) -> int:
    """Prints the text as it comes, and gives the program's exit status."""
    # A token may end inside a character, and the stream holds such bytes back. It needs the prompt
    # too, because some tokenizers drop the space before a first word.
    stream = DecodeStream(skip_special_tokens=True)
    for token in ids:
        stream.step(tokenizer, token)
    started = False
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if not line.rstrip().isdigit():  # The program's --help.
                print(line, end="")
                continue
            text = stream.step(tokenizer, int(line)) or ""
            print(text if started else prompt + text, end="", flush=True)
            started = True
    if started:
        print()
    if process.returncode < 0:
        sys.exit(f"{arguments[0]} was ended by a signal: {signal.strsignal(-process.returncode)}")
    return process.returncode


def main() -> int:
    parser = program.make_parser(__doc__)
    parser.add_argument("model", help="a checkpoint folder, or a name like distilbert/distilgpt2")
    parser.add_argument("prompt", help="the text to continue")
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, help="for the C program, such as --tokens 100"
    )
    arguments = parser.parse_args()
    options = arguments.options
    if options and not options[0].startswith("--"):
        parser.error("put the prompt in quotes, and any options after it")
    folder = program.find_checkpoint(arguments.model)
    tokenizer = load_tokenizer(folder)
    try:
        prompt = tokenizer.encode(arguments.prompt).ids
    except TypeError:
        parser.error("the prompt is not valid UTF-8")
    if (end := special_token(folder, "eos_token_id")) is not None:
        options = ["--stop", str(end), *options]
    if not prompt:
        if (start := special_token(folder, "bos_token_id")) is None:
            parser.error("the prompt has no tokens, and config.json no bos_token_id to start from")
        prompt = [start]
    command = program.command(arguments.program, folder, prompt, options)
    return print_text(command, tokenizer, arguments.prompt, prompt)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit(1)
