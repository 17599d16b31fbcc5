"""The cards that the kernels outside hopper/ are compiled for. Later ones compile the PTX."""

ARCHS = ["80", "90", "100", "120", "ptx90"]
