"""Times an ONNX file in tinygrad, from host array to host array: tinygrad_peer.py NET.onnx IN.npy OUT.npy

It prints the device's name and the median in milliseconds. tinygrad takes the first OpenCL platform that it finds.
"""

import os
import sys

import numpy as np
from measuring import seconds

os.environ["DEV"] = "CL"

from tinygrad import Device, Tensor, TinyJit
from tinygrad.nn.onnx import OnnxRunner

runner, x = OnnxRunner(sys.argv[1]), np.load(sys.argv[2])
(name,) = runner.graph_inputs
compiled = TinyJit(lambda tensor: next(iter(runner({name: tensor}).values())).realize(), prune=True)
for _ in range(5):
    np.save(sys.argv[3], compiled(Tensor(x)).numpy())
print(Device["CL"].device_name)
print(1e3 * seconds(lambda: compiled(Tensor(x)).numpy(), 100))
