"""The cards that the kernels outside hopper/ are compiled for."""

ARCHS = ["80", "90", "ptx90"]
