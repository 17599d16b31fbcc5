"""Timing in turns, CUDA graphs, and the printed rows."""

import json
import os
import statistics
import time
from collections.abc import Callable, Sequence

import torch

Work = Callable[[], object]

TURNS = 6
TURN_SECONDS = 0.02
COLD_BYTES = 200e6  # Work that cycles through so much finds none of it in L2.


class Rig:
    def __init__(self, rehearsal: bool, as_json: bool) -> None:
        self.rehearsal, self.as_json, self.correct = rehearsal, as_json, True
        self.device = torch.device("cpu" if rehearsal else "cuda")
        self.name = "the emulator, whose times are the CPU's"
        if rehearsal:
            os.environ["TIDELINE_DRIVER"] = "emulator"
        else:
            self.name = torch.cuda.get_device_name()
        torch.manual_seed(0)

    def normal(self, *shape: int, scale: float = 1.0) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=self.device).mul_(scale)

    def finish(self) -> None:
        if not self.rehearsal:
            torch.cuda.synchronize()

    def graph(self, work: Work) -> Work:
        """Warms the work up, captures it, and gives its replay."""
        work()
        if self.rehearsal:
            return work
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph.replay

    def turn(self, work: Work, iterations: int) -> float:
        self.finish()
        start = time.perf_counter()
        for _ in range(iterations):
            work()
        self.finish()
        return (time.perf_counter() - start) / iterations

    def microseconds(self, sides: Sequence[Work], turns: int = TURNS) -> list[float]:
        """The median of each side's turns, whose order reverses every round."""
        if self.rehearsal:
            return [self.turn(side, 1) * 1e6 for side in sides]
        counts = [max(1, round(TURN_SECONDS / self.turn(side, 1))) for side in sides]
        samples: list[list[float]] = [[] for _ in sides]
        for index in range(turns):
            for side, count, times in list(zip(sides, counts, samples))[:: -1 if index % 2 else 1]:
                times.append(self.turn(side, count))
        return [statistics.median(times) * 1e6 for times in samples]

    def row(self, case: str, ours: float, peer: float, unit: str = "us", ok: bool = True) -> float:
        """Prints a row, and gives its ratio."""
        self.correct &= ok
        row = {"case": case, "device": self.name, "unit": unit, "ours": ours, "peer": peer}
        line = f"{case:36}{ours:12.3f}{peer:12.3f} {unit:6}{peer / ours:7.3f}  {'ok' if ok else 'WRONG'}"
        row.update(ratio=peer / ours, correct=ok)
        print(json.dumps(row) if self.as_json else line, flush=True)
        return peer / ours

    def summary(self, case: str, ratios: Sequence[float]) -> None:
        self.row(case, 1, statistics.geometric_mean(ratios), "ratio")
        self.row(f"{case}_lowest", 1, min(ratios), "ratio")


def agree(ours: torch.Tensor, peer: torch.Tensor) -> bool:
    """Each row is within a few roundings to bfloat16."""
    ours, peer = ours.float(), peer.float()
    return bool(((ours - peer).norm(dim=-1) <= 0.02 * peer.norm(dim=-1)).all())
