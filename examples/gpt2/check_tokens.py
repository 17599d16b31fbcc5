#!/usr/bin/env python3
"""Checks that a real model's greedy tokens, in f32, equal those of transformers on the CPU."""

import subprocess
import sys
from pathlib import Path

import program
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig


def main() -> int:
    parser = program.make_parser(__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder or a Hub name")
    parser.add_argument("--prompt", default="The tide came in, and the people of the village")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--driver", choices=["emulator", "cuda"], default="emulator")
    arguments = parser.parse_args()

    folder = program.find_checkpoint(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.encode(arguments.prompt)
    options = ["--tokens", str(arguments.tokens), "--driver", arguments.driver]
    ours, stats = program.run(arguments.program, folder, prompt, options)

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config = GenerationConfig()  # Greedy, and with no token that ends it early.
    ids = torch.tensor([prompt])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=len(ours))
    theirs = output[0, len(prompt) :].tolist()

    print(f"device:       {stats['device']}")
    print(f"tideline:     {tokenizer.decode(ours)!r}")
    print(f"transformers: {tokenizer.decode(theirs)!r}")
    equal = sum(a == b for a, b in zip(ours, theirs))
    print(f"{equal} of {arguments.tokens} tokens are equal")

    script = [
        sys.executable,
        Path(__file__).with_name("generate.py"),
        "--program",
        arguments.program,
    ]
    command = [*script, "--", folder, arguments.prompt, *options]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout.decode()
    if (end := model.config.eos_token_id) in theirs:
        del theirs[theirs.index(end) + 1 :]
    text = tokenizer.backend_tokenizer.decode(prompt + theirs)
    # generate.py leaves out a last character that is not complete.
    same = printed == text.rstrip("\ufffd") + "\n"
    print("generate.py prints", "the same text" if same else repr(printed))
    return 0 if equal == arguments.tokens and same else 1


if __name__ == "__main__":
    sys.exit(main())
