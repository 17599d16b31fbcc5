"""The tests run on a GPU if PyTorch has one, and otherwise on the CPU and the emulator."""

import os

import pytest
import torch

ON_GPU = torch.cuda.is_available() and os.environ.get("TIDELINE_DRIVER") != "emulator"
os.environ["TIDELINE_DRIVER"] = "cuda" if ON_GPU else "emulator"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "emulator: needs the emulator")


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator" if ON_GPU else "gpu"):
        pytest.skip("it needs the emulator" if ON_GPU else "it needs a GPU")


@pytest.fixture
def device():
    """The default device of tensors, with no gradients."""
    torch.manual_seed(0)
    with torch.device("cuda" if ON_GPU else "cpu") as chosen, torch.no_grad():
        yield chosen


@pytest.fixture(autouse=True)
def no_findings():
    from tideline._native import lib

    yield
    found = lib.tl_emulator_finding_count()
    lib.tl_emulator_clear_findings()
    assert found == 0
