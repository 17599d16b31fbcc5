"""Measures Tideline beside stock PyTorch and transformers, on a GPU with 48 GiB or more.

It downloads nothing, and exits with 1 if a result is wrong. A ratio above 1 favours Tideline.
"""

import argparse
import sys

import torch
import transformers

from . import layers, memory, model, narrow
from .rig import Rig

PARTS = {
    "host": layers.host_time,
    "experts": layers.expert_layers,
    "grouped": layers.grouped_matmuls,
    "model": model.whole_model,
    "memory": memory.reserved_over_live,
    "narrow": narrow.expert_layers,
    "humming": narrow.beside_humming,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tideline.bench", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help=f"any of {', '.join(PARTS)}; by default all but the last, which needs humming-kernels",
    )
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    parser.add_argument(
        "--rehearse", action="store_true", help="try it at tiny sizes, on the CPU and the emulator"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    if not arguments.rehearse and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; --rehearse tries the command without one")
    rig = Rig(arguments.rehearse, arguments.json)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{rig.name}; {versions}", file=sys.stderr)
    with torch.no_grad():
        for part in arguments.parts or list(PARTS)[:-1]:
            PARTS[part](rig)
            torch.cuda.empty_cache()
    sys.exit(0 if rig.correct else 1)


if __name__ == "__main__":
    main()
