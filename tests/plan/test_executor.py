"""A plan is made once and run many times, on either kind of device."""

import pickle
import weakref
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import child_device

from clgpu_ops import MaxPool, Runner
from clgpu_ops.device.base import Program
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.errors import DeviceError
from clgpu_ops.plan.executor import Executor
from clgpu_ops.plan.launch import Launch
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.memory import Resident, memory_for
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.types import TensorType

ADD = Program(
    "source", b"kernel void add(global int *x, global int *y, int k) { int i = get_global_id(0); y[i] = x[i] + k; }"
)


@pytest.fixture(scope="module", params=["local", "child"])
def device(request):
    return LocalDevice() if request.param == "local" else child_device()


def adding(size=4, **settings):
    """A plan that adds 1, 10 and 100, with its input and output."""
    a, b, c, d = (TensorType((size,), format="plain", dtype="int32", mem="buffer").new() for _ in range(4))
    steps = [
        Step(Launch(ADD, "add", (x, y, k), (y,), "add", (size,))) for x, y, k in [(a, b, 1), (b, c, 10), (c, d, 100)]
    ]
    return Plan(steps, {a}, **{"downloads": {d}, **settings}), a, d


def counted(device, monkeypatch):
    calls = Counter()
    for name in ("allocate", "bind", "start_launch"):

        def counting(*args, name=name, real=getattr(device, name)):  # noqa: B008
            calls[name] += 1
            return real(*args)

        monkeypatch.setattr(device, name, counting)
    return calls


def test_arguments_are_set_once_and_a_run_waits_once(device, monkeypatch):
    (plan, x, y), calls = adding(), counted(device, monkeypatch)
    executor = Executor(plan, device, Limits(device.info))
    runs = [executor.run({x: np.arange(start, start + 4, dtype=np.int32)}) for start in range(5)]
    assert [run.downloads[y].tolist() for run in runs] == [[n + 111, n + 112, n + 113, n + 114] for n in range(5)]
    assert calls == {"allocate": 4, "bind": 3, "start_launch": 5}
    assert [len(run.step_ms) for run in runs] == [3] * 5


def test_a_plan_is_plain_data(device):
    plan, x, y = pickle.loads(pickle.dumps(adding()))
    executor = Executor(plan, device, Limits(device.info))
    assert executor.run({x: np.zeros(4, np.int32)}).downloads[y].tolist() == [111] * 4


def test_a_plan_that_runs_once_frees_large_tensors_on_the_way(device):
    size = 4 << 20
    (small, *_), (large, x, y) = adding(reusable=False), adding(size, reusable=False)
    assert (len(small.batches), large.peak_bytes(), adding(size)[0].peak_bytes()) == (1, 8 * size, 16 * size)
    executor, given = Executor(large, device, Limits(device.info)), np.arange(size, dtype=np.int32)
    first, second = (executor.run({x: each}).downloads[y] for each in (given, given[::-1].copy()))
    assert (first[:2].tolist(), second[-2:].tolist(), given[:2].tolist()) == ([111, 112], [112, 111], [0, 1])


def test_a_kept_tensor_is_not_written_again_and_can_be_an_input(device):
    plan, x, y = adding(downloads=())
    executor = Executor(replace(plan, kept={y}), device, Limits(device.info))
    kept = [Resident(y.type, device, executor.run({x: np.zeros(4, np.int32)}).kept[y])]
    for _ in range(2):
        kept.append(Resident(y.type, device, executor.run({x: kept[-1]}).kept[y]))
    assert [each.to_array()[0] for each in kept] == [111, 222, 333]


def test_a_run_after_a_restart_starts_afresh():
    (plan, x, y), device = adding(), child_device()
    executor, here = Executor(plan, device, Limits(device.info)), LocalDevice()
    given = Resident(x.type, here, here.upload(memory_for(x), np.ones(4, np.int32)))
    lost = Resident(x.type, device, device.upload(memory_for(x), np.ones(4, np.int32)))
    for _ in range(2):
        assert executor.run({x: given}).downloads[y].tolist() == [112] * 4
        device.restart()
    with pytest.raises(DeviceError, match="was lost"):
        executor.run({x: lost})


def test_a_long_chain_frees_its_tensors_on_the_way(monkeypatch):
    handles, alive, allocate = [], [], ServedDevice.allocate

    def watched(device, memory):
        handles.append(weakref.ref(handle := allocate(device, memory)))
        alive.append(sum(each() is not None for each in handles))
        return handle

    monkeypatch.setattr(ServedDevice, "allocate", watched)
    monkeypatch.setattr("clgpu_ops.plan.plan._WORTH_FREEING", 1)
    steps = [MaxPool(kernel_shape=(2, 2))] * 12
    Runner(isolate=True).chain(np.ones((1, 4, 20, 20), np.float32), *steps)
    assert len(handles) > 12 > 3 >= max(alive)
