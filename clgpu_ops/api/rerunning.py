"""Runs a user's kernel again, on other values or in another build, so that a check can learn more."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

from clgpu_ops.device.base import Device
from clgpu_ops.engine.job import Job
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.kernels.binder import Binder
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.bound_case import stored_values
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.input_files import InputFiles
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.tensors import keys_of_storage
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.search import Candidate


class Rerunner(ABC):
    """Runs what is being checked, and ignores the verdicts of that run."""

    @abstractmethod
    def __call__(self, inputs: ByName) -> tuple[ByName, ByName]:
        """The inputs as the device got them, and the outputs. Inputs that are left out keep their values."""

    def outputs(self, inputs: ByName) -> ByName:
        return self(inputs)[1]

    def with_launch(self, launch: Candidate) -> "Rerunner":
        """The same with these macro values and this work-group."""
        return self

    def in_float(self) -> "Rerunner | None":
        """The same without the rounding of half on the way, or None if there is no such rounding."""
        return None


@dataclass(frozen=True)
class KernelRerunner(Rerunner):
    """For the call of `binding`."""

    kernel: Kernel
    binding: Binding
    device: Device
    limits: Limits
    checks: Checks
    launch: Candidate

    def __call__(self, inputs: ByName) -> tuple[ByName, ByName]:
        op = self._binder.operator(self._call(inputs))
        graph = self._binder.graph(op)
        arrays = Job(graph, self.device, self.checks, Speed(no_tuned=True), (), keep=False).run().arrays
        return stored_values(op.binding.inputs), {str(value.name): arrays[value] for value in graph.outputs}

    def with_launch(self, launch: Candidate) -> Rerunner:
        return replace(self, launch=launch)

    def in_float(self) -> Rerunner | None:
        built = self.binding.built
        return replace(self, kernel=self.kernel._in_float()) if built.computes_in_half and not built.emulated else None

    @cached_property
    def _binder(self) -> Binder:
        return Binder(self.kernel, self._call({}), [self.launch.variant], self.device, self.limits, InputFiles())

    def _call(self, values: ByName) -> Call:
        """The call with those values as its inputs. Every tensor keeps its type."""
        binding, call = self.binding, self.binding.call
        inputs = [
            with_values(given, bound.type, values[name] if name in values else stored_values({name: bound})[name])
            for given, (name, bound) in zip(call.inputs, binding.inputs.items(), strict=True)
        ]
        outputs = [
            given if name in binding.inputs else given._replace(keys=given.keys | keys_of_storage(given.keys, type))
            for given, (name, type) in zip(call.outputs, binding.outputs.items(), strict=True)
        ]
        local = self.launch.local or call.local
        return call._replace(inputs=inputs, outputs=outputs, local=local, precision=binding.built.precision)


def with_values(given: TensorArgument, type: TensorType, values: Array) -> TensorArgument:
    """The input `given`, which has that type, with other values that are stored in the same way."""
    return TensorArgument(given.name, keys_of_storage(given.keys, type), values)
