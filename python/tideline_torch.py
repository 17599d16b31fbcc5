"""The name that tideline.allocator has in the C package."""

from tideline.allocator import MemPool, Stats, enable, forget_stream, stats

__all__ = ["MemPool", "Stats", "enable", "forget_stream", "stats"]
