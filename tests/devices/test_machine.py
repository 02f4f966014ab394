import subprocess
import sys

import numpy as np


def peak_of_child(megabytes):
    code = (
        f"b = b'x' * {megabytes} * 2**20; del b; import edge_devices.machine as m; print(m.peak_memory_mb())"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def test_peak_memory_is_the_processes_own_and_outlasts_freeing():
    held_by_parent = np.ones(300 * 2**20, np.uint8)
    assert peak_of_child(0) < 100 < held_by_parent.nbytes / 2**20
    assert 150 < peak_of_child(150) < 250
