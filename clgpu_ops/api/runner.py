"""`Runner`: makes a graph of each call, and has the engine run it."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Union, Unpack

import numpy as np
from numpy.typing import ArrayLike

from clgpu_ops.api.options import (
    ChainOptions,
    CheckOptions,
    LaunchOptions,
    ModelOptions,
    Options,
    checked,
    require_a_check,
)
from clgpu_ops.api.results import DeviceTensor, Result, as_array
from clgpu_ops.api.settings import expectations, new_graph, operand, speed_of
from clgpu_ops.api.unused_lanes import unused_lanes_notes
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.base import Device, DeviceInfo
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.errors import InputError, LinkError, LinkFailure, keyword
from clgpu_ops.graph.chain import ChainLink, add_chain
from clgpu_ops.graph.graph import Graph
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.memory import Resident, restart_keeping_tensors
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Precision
from clgpu_ops.tuning import ceilings

if TYPE_CHECKING:
    from clgpu_ops.api.models.model import Model
    from clgpu_ops.api.subject import Subject
    from clgpu_ops.device.served import ServedDevice
    from clgpu_ops.kernels.built import BuiltKernel
    from clgpu_ops.kernels.kernel import Kernel

Input = ArrayLike | DeviceTensor
# An operator, its command line or a kernel, or a tuple of one and what it takes.
ChainStep = Union[Operator, str, "Kernel", tuple[Any, ...]]


class Runner:
    """One device, kept open with its built kernels. Calls from several threads take turns.

    `platform` and `device` are an index or part of a name, and `device` may be "gpu" or "cpu". They default to
    CLOPS_PLATFORM and CLOPS_DEVICE. Of the devices that match, a GPU comes first, then a working CPU device.
    A user's kernel always runs in a child process. With `isolate`, operators and uploads go there too.
    `remote` is "adb", "adb:SERIAL" or "ssh://[USER@]HOST[:PORT]", and defaults to CLOPS_REMOTE. All then runs there.
    """

    def __init__(
        self,
        *,
        platform: str | int | None = None,
        device: str | int | None = None,
        isolate: bool = False,
        remote: str | None = None,
    ) -> None:
        self._choice = [
            os.environ.get(variable, "") if given is None else str(given)
            for given, variable in ((platform, "CLOPS_PLATFORM"), (device, "CLOPS_DEVICE"))
        ]
        self._remote = os.environ.get("CLOPS_REMOTE", "") if remote is None else str(remote)
        self._lock = threading.RLock()
        self._operator_device: Device  # Where the built-in operators run.
        if isolate or self._remote:
            self._operator_device = self._child
        else:
            from clgpu_ops.device.local import LocalDevice

            self._operator_device = LocalDevice(*self._choice)

    @cached_property
    def _child(self) -> "ServedDevice":
        """Where users' kernels run: in a child process, or in the remote agent."""
        if self._remote:
            from clgpu_ops.device.remote.device import RemoteDevice

            return RemoteDevice(self._remote, self._choice[0], self._choice[1])
        from clgpu_ops.device.child import ChildDevice

        return ChildDevice(self._choice[0], self._choice[1])

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Surrounds each call's use of the device."""
        with self._lock:
            try:
                yield
            except LinkFailure as failure:
                raise LinkError(str(failure)) from None

    @property
    def device(self) -> DeviceInfo:
        """The device's names and limits."""
        with self._turn():
            return self._operator_device.info

    def copy_bandwidth(self) -> float | None:
        """The ceiling for a kernel that is bound by memory, in GB/s read plus written. It is measured once."""
        with self._turn():
            return ceilings.copy_bandwidth(self._operator_device)

    def arithmetic_peak(self) -> float | None:
        """The ceiling for a kernel that is bound by arithmetic, in GFLOP/s. It is measured once."""
        with self._turn():
            return ceilings.arithmetic_peak(self._operator_device)

    def run(self, op: Operator, /, *inputs: Input, **options: Unpack[Options]) -> Result:
        """Runs `op`. A failed check shows in `report.ok`; all else that goes wrong raises a `ClopsError`."""
        _require_operator(op).check_input_count(len(inputs))
        return self._run_steps(op.name, inputs[0], [ChainLink(op, inputs[1:])], checked(options))

    def chain(self, x: Input, /, *steps: ChainStep, **options: Unpack[ChainOptions]) -> Result:
        """Runs `steps` one after another on the device.

        An operator with more inputs is a tuple, as `(Add(), b)`. A user's kernel comes with keywords of `launch`, as
        `(kernel, {"inputs": {"x": "@"}})`. "@", "@input" and "@NAME" stand for earlier tensors.
        """
        if not steps:
            raise InputError("a chain needs at least one step.")
        links, given = [link for link in map(_plain_link, steps) if link], checked(options, ChainOptions)
        if (
            len(links) < len(steps)
            or isinstance(x, str | os.PathLike)
            or any(map(given.get, CheckOptions.__annotations__))
        ):
            return self._run_pipeline(x, steps, given)
        return self._run_steps("chain", x, links, given)

    def launch(
        self,
        kernel: "Kernel",
        /,
        inputs: Mapping[Any, Any] | Sequence[tuple[Any, Any]] = (),
        outputs: Mapping[Any, Any] | Sequence[Any] = (),
        args: Mapping[Any, Any] | Sequence[tuple[Any, Any]] = (),
        **options: Unpack[LaunchOptions],
    ) -> Result:
        """Runs a user's kernel, and looks for its faults. A crash or a hang raises `KernelFault`.

        `inputs` and `args` map the kernel's parameters to tensors and to other values. `outputs` lists names, or
        maps each to its shape, or to a dict of its shape, format, order and dtype.
        """
        from clgpu_ops.api.calls import make_call
        from clgpu_ops.api.launching import Launcher
        from clgpu_ops.api.versus.contest import Versus

        kernel, options = _require_kernel(kernel), checked(options, LaunchOptions)
        require_a_check(options, "expect", "reference", also=("tune", "tune_define", "versus"))
        with self._turn():
            call, device = make_call(inputs, outputs, args, options, self._data), self._kernel_device(options)
            if options.get("versus"):
                return self._run_subject(Versus(kernel, call, device, options, self._data))
            return self._run_subject(Launcher(kernel, call, device, options))

    def load(self, path: str | os.PathLike[str], /, **options: Unpack[ModelOptions]) -> "Model":
        """An ONNX model, planned once and called many times. It needs the onnx extra.

        It is built now if its inputs have fixed sizes, and otherwise when it is first called.
        """
        from clgpu_ops.api.models.model import Model

        return Model(self, os.fspath(path), checked(options, ModelOptions))

    def build(self, kernel: "Kernel", /, precision: Precision | None = None) -> "BuiltKernel":
        """Builds a kernel's file, to learn its `signatures` and `notes`."""
        from clgpu_ops.kernels.building import build

        with self._turn():
            return build(_require_kernel(kernel), self._child, checked({"precision": precision}).get("precision"))

    def compile(self, kernel: "Kernel", /, precision: Precision | None = None) -> bytes:
        """The content of a file that a `Kernel` can take in place of the source, on this device."""
        from clgpu_ops.kernels.building import compile_to_bytes

        kernel, precision = _require_kernel(kernel), checked({"precision": precision}).get("precision")
        with self._turn():
            return compile_to_bytes(kernel, self._child, precision)

    def reset(self, *, always: bool = False) -> None:
        """Replaces the child process if kernels have left local memory or variables in it. Device tensors are kept.

        With `always` it is replaced anyway, as is wise after a faulty kernel, which may have damaged its memory.
        """
        with self._turn():
            if always or self._child.has_leftovers(local_memory=True):
                restart_keeping_tensors(self._child)

    def upload(self, x: ArrayLike, /, **options: Unpack[Options]) -> DeviceTensor:
        """`x` on the device, under the options precision, format, order and mem."""
        array, options = as_array(x), checked(options)
        with self._turn():
            graph = new_graph("upload", self._operator_device, array, Operator.default_format, options)
            graph.outputs = [value := graph.add_input(array, options.get("order"))]
            value.type = graph.place(value.type, "input")
            return self._result(Job(graph, self._operator_device, Checks(), Speed(), (), keep=True).run()).tensor

    def _download(self, resident: Resident) -> Array:
        with self._turn():
            # The host unpacks what a user's kernel wrote, since our kernels cannot read every type that it may have.
            if resident.tensor.dirty_lanes:
                return resident.to_array()
            graph = new_graph("download", resident.device, resident, Operator.default_format, {})
            graph.outputs = [value := graph.add_input(resident)]
            return Job(graph, resident.device, Checks(), Speed(), [value], keep=False).run().arrays[value]

    def _kernel_device(self, options: Mapping[str, Any]) -> "ServedDevice":
        from clgpu_ops.device.child import ChildDevice

        return ChildDevice("", "", sanitize=True) if options.get("sanitize") else self._child

    def _run_subject(self, subject: "Subject") -> Result:
        from clgpu_ops.api.sweeping import Sweeper
        from clgpu_ops.kernels.conditions import require_conditions

        if subject.options.get("sweep") or subject.options.get("sweep_values"):
            result = Result((), (), Sweeper(subject).run())
        else:
            if subject.options.get("where", ()) != ():
                require_conditions(subject.options, subject.bind(subject.own_case))
            result = self._result(subject.run())
        result.report.notes += self._sanitizer_notes(subject.options)
        return result

    def _sanitizer_notes(self, options: Mapping[str, Any]) -> list[str]:
        notes = []
        if options.get("sanitize") and self._remote:
            notes.append(f"{keyword('sanitize')} runs kernels in Oclgrind on this machine, and not on {self._remote}.")
        if options.get("sanitize") and options.get("tune"):
            notes.append("the search times your kernels in Oclgrind, so no device will use their winners.")
        return notes

    def _run_pipeline(self, x: Any, steps: Sequence[ChainStep], options: ChainOptions) -> Result:
        from clgpu_ops.api.pipelines.pipeline import Pipeline
        from clgpu_ops.api.pipelines.steps import read_step
        from clgpu_ops.kernels.input_files import tensor_argument

        require_a_check(options, "verify", "expect", "reference", also=("tune",))
        if isinstance(x, DeviceTensor) and x._order:
            options = {"order": x._order, **options}
        with self._turn():
            first = tensor_argument("input", x if isinstance(x, str | os.PathLike) else self._data(x))
            read = [read_step(number, step, options, self._data) for number, step in enumerate(steps, start=1)]
            pipeline = Pipeline(first, read, self._kernel_device(options), options)
            result = self._run_subject(pipeline)
            if result.report.launches:
                result.report.notes += pipeline.layout_notes()
            return result

    def _run_steps(self, name: str, x: Input, steps: Sequence[ChainLink], options: Options) -> Result:
        require_a_check(options, "verify", "expect")
        keep, on_step = options.get("keep", False), options.get("on_step")
        with self._turn():
            first, steps = self._operand(x), [step._replace(more=list(map(self._operand, step.more))) for step in steps]
            others = [data for step in steps for data in step.more]
            # Operators follow their inputs into the child, so that nothing is copied.
            elsewhere = {each.device for each in (first, *others) if isinstance(each, Resident)}
            elsewhere.discard(self._operator_device)
            device = self._child if elsewhere and self._child in elsewhere else self._operator_device

            def make_graph(options: Mapping[str, Any]) -> Graph:
                graph = new_graph(name, device, first, steps[0].op.default_format, options)
                order = options.get("order") or (x._order if isinstance(x, DeviceTensor) else None)
                add_chain(graph, graph.add_input(first, order), steps)
                return graph

            graph = make_graph(options)
            tolerance = Tolerance.given(options)
            expected = expectations(graph.outputs, options.get("expect"), tolerance is not None)
            checks = Checks(options.get("verify", False), expected, tolerance)
            every_value = [value for node in graph.nodes for value in node.outputs]
            read = every_value if on_step else [] if keep else graph.outputs
            result = Job(graph, device, checks, speed_of(options), read, keep).run()
        if on_step:
            for number, node in enumerate(graph.nodes, start=1):
                on_step(number, node.op, [result.arrays[value].copy() for value in node.outputs])
        half_by_default = result.report.precision == "fp16" and "precision" not in options
        if half_by_default and any(each.dtype == np.float32 for each in others):
            note = f"the first input is fp16, so the others are rounded to it. {keyword(precision='fp32')} keeps them."
            result.report.notes.append(note)
        result.report.notes += unused_lanes_notes(graph, options, make_graph)
        return self._result(result)

    def _result(self, job: JobResult) -> Result:
        tensors = tuple(DeviceTensor(data, value.stated_order, self._download) for value, data in job.kept.items())
        arrays = () if tensors else tuple(job.arrays[value] for value in job.outputs)
        return Result(arrays, tensors, job.report, job.printed)

    def _data(self, x: Any) -> Array | Resident:
        if not isinstance(x, DeviceTensor):
            return as_array(x)
        if x._download != self._download:
            raise InputError("that tensor is on another Runner. Pass its .numpy().")
        return x._resident

    def _operand(self, x: Input) -> Array | Resident:
        return operand(self._data(x))


def _require_operator(op: object) -> Operator:
    if not isinstance(op, Operator):
        raise TypeError(f"an operator such as Scale(scale=2) is needed, not {op!r}")
    return op


def _require_kernel(kernel: object) -> "Kernel":
    """Also starts Clang, which can then load while the driver does."""
    from clgpu_ops.kernels.kernel import Kernel
    from clgpu_ops.kernels.syntax.reader import start_clang

    if not isinstance(kernel, Kernel):
        raise TypeError(f"a kernel such as Kernel('relu.cl') is needed, not {kernel!r}")
    start_clang()
    return kernel


def _plain_link(step: Any) -> ChainLink | None:
    """A step that is an operator with its further inputs. None for any other, which needs a pipeline."""
    op, *more = step if isinstance(step, tuple) and step else (step,)
    own = more.pop() if more and isinstance(more[-1], Mapping) else {}
    if not isinstance(op, Operator) or "out" in own or any(isinstance(each, str | os.PathLike) for each in more):
        return None
    if own.keys() - {"order"}:
        raise InputError(f"a step may have its own {keyword('order')}; every other option belongs to the chain.")
    return ChainLink(op, more, checked(own).get("order"))
