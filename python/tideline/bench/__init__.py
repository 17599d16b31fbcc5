"""Measures Tideline beside stock PyTorch and transformers: python -m tideline.bench."""
