"""Runs a call of a user's kernel again, on other values or in another build, so that a check can learn more."""

from dataclasses import dataclass, replace
from functools import cached_property

from clgpu_ops.device.base import Device
from clgpu_ops.engine.job import Job
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.kernels.binder import Binder
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.input_files import InputFiles
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.reference import reference_inputs
from clgpu_ops.kernels.tensors import keys_of_storage
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.search import Candidate


@dataclass(frozen=True)
class Rerunner:
    """Runs the call of `binding` with these macro values and this work-group. Its own verdicts are ignored."""

    kernel: Kernel
    binding: Binding
    device: Device
    limits: Limits
    checks: Checks
    launch: Candidate

    def like(self, launch: Candidate, in_float: bool = False) -> "Rerunner":
        return replace(self, launch=launch, kernel=self.kernel._in_float() if in_float else self.kernel)

    def __call__(self, inputs: ByName) -> tuple[ByName, ByName]:
        """The inputs as the kernel got them, and its outputs."""
        op = self._binder.operator(self._call(inputs))
        graph = self._binder.graph(op)
        arrays = Job(graph, self.device, self.checks, Speed(no_tuned=True), (), keep=False).run().arrays
        return reference_inputs(op.binding.inputs), {str(value.name): arrays[value] for value in graph.outputs}

    def outputs(self, inputs: ByName) -> ByName:
        return self(inputs)[1]

    @cached_property
    def _binder(self) -> Binder:
        call = self._call(reference_inputs(self.binding.inputs))
        return Binder(self.kernel, call, [self.launch.variant], self.device, self.limits, InputFiles())

    def _call(self, inputs: ByName) -> Call:
        """The call with those values as its inputs. Every tensor keeps its type."""
        binding, call = self.binding, self.binding.call

        outputs = [
            each if each.name in binding.inputs else _with_type(each, binding.outputs[str(each.name)])
            for each in call.outputs
        ]
        return call._replace(
            inputs=[
                with_values(each, binding.inputs[str(each.name)].type, inputs[str(each.name)]) for each in call.inputs
            ],
            outputs=outputs,
            local=self.launch.local or call.local,
            precision=binding.built.precision,
        )


def with_values(given: TensorArgument, type: TensorType, values: Array) -> TensorArgument:
    """The input `given`, which has that type, with other values that are stored in the same way."""
    return TensorArgument(given.name, keys_of_storage(given.keys, type), values)


def _with_type(given: TensorArgument, type: TensorType) -> TensorArgument:
    return given._replace(keys=given.keys | keys_of_storage(given.keys, type))
