"""Both kinds of `Device` keep the same contract."""

import numpy as np
import pytest
from helpers import assert_same, child_device, normal

from clgpu_ops.device.base import CHANNEL_TYPES, Copy, Fill, LocalMemory, Memory, Program, Sampler
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.device.transfers import Staging
from clgpu_ops.errors import BuildError

SOURCE = b"""
__kernel void add(__global int *x, __local int *tile, int k) { tile[0] = k; x[get_global_id(0)] += tile[0]; }
__kernel void blend(__read_only image2d_t x, sampler_t s, __global float4 *y) {
  *y = read_imagef(x, s, (float2)(1, .5f));
}
"""


@pytest.fixture(scope="module", params=["local", "child"])
def device(request):
    return LocalDevice() if request.param == "local" else child_device()


def test_arguments_are_set_once_and_memory_stays_between_launches(device):
    built = device.build(Program("source", SOURCE))
    assert device.build(Program("source", SOURCE)) is built
    x = device.upload(Memory(16), np.int32([1, 2, 3, 4]))
    one, ten = (
        device.bind(built.handle, "add", [x, LocalMemory(4), np.int32(k).tobytes()], (4,), (1,)) for k in (1, 10)
    )
    assert min(device.launch([one, ten, one])) > 0
    device.launch([ten])
    assert device.read(x, 16).view(np.int32).tolist() == [23, 24, 25, 26]


def test_images_and_samplers(device):
    image = device.upload(Memory(32, 0, 2, 1, CHANNEL_TYPES["float32"]), np.float32([0, 0, 0, 0, 2, 4, 6, 8]))
    y, linear = device.allocate(Memory(16)), Sampler(0, 0x1131, 0x1141)
    device.launch(
        [device.bind(device.build(Program("source", SOURCE)).handle, "blend", [image, linear, y], (1,), None)]
    )
    assert device.read(y, 16).view(np.float32).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("memory", "size", "bits"),
    [
        (Memory(48, 0, 3, 2, CHANNEL_TYPES["float16"]), 2, 0x7EC5),
        (Memory(96, 0, 3, 2, CHANNEL_TYPES["float32"]), 4, 0x7FC5A5A5),
        (Memory(24, guard=1 << 16), 8, 0xA5A5A5A5A5A5A5A5),
    ],
)
def test_a_fill_and_a_copy_keep_every_bit(device, memory, size, bits):
    first, second = device.allocate(memory), device.allocate(memory)
    device.launch([Fill(first, size, bits), Copy(second, first)])
    assert set(device.read(second, memory.nbytes).view(f"u{size}").tolist()) == {bits}


def test_guards_lie_around_what_a_kernel_gets(device):
    x = device.upload(Memory(8, guard=1 << 16), np.int32([1, 2]))
    device.write(x, np.int32([5]), 8), device.write(x, np.int32([7]), -4)
    built = device.build(Program("source", SOURCE))
    device.launch([device.bind(built.handle, "add", [x, LocalMemory(4), np.int32(1).tobytes()], (3,), (1,))])
    assert device.read(x, 16, -4).view(np.int32).tolist() == [7, 2, 3, 6]


def test_a_build_describes_its_kernels_or_gives_the_log(device):
    kernels = device.build(Program("source", SOURCE)).kernels
    assert kernels["add"].argument_count == 3
    with pytest.raises(BuildError, match="nowhere"):
        device.build(Program("source", b"__kernel void k() { nowhere; }"))


def test_staged_transfers():
    device, x = LocalDevice(), normal(100_003)
    staging, memory, back = Staging(device.context, 4096), device.allocate(Memory(x.nbytes)), np.zeros_like(x)
    staging.copy(memory.whole, x, upload=True)
    assert_same(device.read(memory, x.nbytes).view(x.dtype), x)
    staging.copy(memory.whole, back, upload=False)
    assert_same(back, x)
