"""PyTorch operators for inference, narrow weights, and the allocator.

The operators run on the current stream with no host wait, eagerly, in a CUDA graph capture and
under torch.compile. With TIDELINE_DRIVER=emulator they take CPU tensors.
"""

from ..allocator import MemPool
from ..allocator import enable as enable_allocator
from ._experts import experts
from ._loaders import from_awq, from_compressed_tensors, from_fp8, from_gptq, from_mxfp4
from ._matmul import PackedLinear, grouped_mm, linear, matmul_many
from ._packed import PackedWeight
from ._quantize import quantize
from ._runner import forget_stream

__all__ = [
    "MemPool",
    "PackedLinear",
    "PackedWeight",
    "enable_allocator",
    "experts",
    "forget_stream",
    "from_awq",
    "from_compressed_tensors",
    "from_fp8",
    "from_gptq",
    "from_mxfp4",
    "grouped_mm",
    "linear",
    "matmul_many",
    "quantize",
]
