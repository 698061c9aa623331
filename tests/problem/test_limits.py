"""Work that cannot fit is refused before it begins."""

import subprocess
import sys

import numpy as np
import pytest

import jaxcpd as cpd

LIMITED = """
import resource, jaxcpd as cpd, numpy as np
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
cpd.fit(np.ones((4, 4, 4)), 2000)
"""


def test_a_billion_ranks():
    with pytest.raises(ValueError, match="List fewer"):
        cpd.select_rank(np.ones((4, 4, 4)), range(1, 10**9))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces this limit.")
def test_a_limit_on_the_process_counts_as_the_machines_memory():
    run = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, text=True)
    assert "this machine has 2 GiB. Lower the rank." in run.stderr
