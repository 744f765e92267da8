import os
import subprocess
import sys

SCRIPT = """
import torch, secinfer
for channels in (3, 4):
    secinfer.compile(torch.nn.Conv2d(channels, 8, 1, stride=2), torch.randn(9, channels, 16, 16))
"""


def test_a_strided_1x1_convolution_of_few_channels_leaves_the_heap_intact():
    environment = {**os.environ, "MALLOC_PERTURB_": "165", "OMP_NUM_THREADS": "1"}
    finished = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
