import json
import subprocess
import sys

import pytest


@pytest.mark.emulator
def test_the_figures_command_rehearses():
    command = [sys.executable, "-m", "tideline.bench", "--rehearse", "--json"]
    rows = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    cases = {row["case"] for row in rows if row["correct"] and row["ours"] > 0}
    assert {"host_linear", "experts_lowest", "prefill", "training_time", "experts_int4_2"} <= cases
