"""transformers at its fastest: a static cache, and a compiled step that replays as one graph."""

import time
from collections.abc import Callable

import torch
from transformers import GPT2LMHeadModel, StaticCache

WARM_UP_STEPS = 3


class GraphPeer:
    """Decodes greedily. A step keeps all its state on the device, so the host never waits.

    On the CPU, which only rehearses this code, the step is traced but not compiled or captured.
    """

    def __init__(self, model: GPT2LMHeadModel, prompt: list[int], count: int) -> None:
        self.model, self.count = model, count
        self.prompt = torch.tensor([prompt], device=model.device)
        self.cache = StaticCache(config=model.config, max_cache_len=len(prompt) + count)
        self.token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self.taken = torch.zeros(1, dtype=torch.long, device=model.device)
        self.tokens = torch.zeros(count, dtype=torch.long, device=model.device)
        self.logits = torch.zeros(model.config.vocab_size, dtype=model.dtype, device=model.device)
        self.on_gpu = model.device.type == "cuda"

        self._prefill()  # The cache allocates on first use, which must not be traced.
        backend = "inductor" if self.on_gpu else "aot_eager"
        compiled = torch.compile(self._advance, fullgraph=True, dynamic=False, backend=backend)
        self.step: Callable[[], None] = lambda: compiled(self.token)
        if self.on_gpu:
            self._capture()

    def _advance(self, ids: torch.Tensor) -> None:
        output = self.model(ids, past_key_values=self.cache, use_cache=True, logits_to_keep=1)
        self.logits.copy_(output.logits[0, -1])
        chosen = self.logits.argmax().view(1)
        self.tokens.index_copy_(0, self.taken, chosen)
        self.taken.add_(1)
        self.token.copy_(chosen.view(1, 1))

    def _prefill(self) -> None:
        self.cache.reset()
        self.taken.zero_()
        self._advance(self.prompt)

    def _capture(self) -> None:
        """Compilation and autotuning cannot be captured, so they happen in a warm-up."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                self.step()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.step()
        self.step = graph.replay

    def _idle_time(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def rate(self) -> float:
        """Tokens a second after the first. It fills `tokens`, and `logits` with the last one's."""
        self._prefill()
        start = self._idle_time()
        for _ in range(self.count - 1):
            self.step()
        return (self.count - 1) / (self._idle_time() - start)
