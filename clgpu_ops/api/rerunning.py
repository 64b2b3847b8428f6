"""Runs a call of a user's kernel again, on other values or in another build, so that a check can learn more."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clgpu_ops.device.base import Device
from clgpu_ops.engine.job import Job
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.kernels.binder import Binder
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.reference import reference_inputs
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tuning.search import Candidate


@dataclass(frozen=True)
class Rerunner:
    """Runs the call of `binding` with these macro values and this work-group. Nothing is made of its `checks`."""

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
        return reference_inputs(op.binding), {str(value.name): arrays[value] for value in graph.outputs}

    def outputs(self, inputs: ByName) -> ByName:
        return self(inputs)[1]

    @cached_property
    def _binder(self) -> Binder:
        call = self._call(reference_inputs(self.binding))
        return Binder(self.kernel, call, [self.launch.variant], self.device, self.limits)

    def _call(self, inputs: ByName) -> Call:
        """The call with those values as its inputs. Every tensor keeps its type."""
        binding, call = self.binding, self.binding.call

        def keys(given: TensorArgument, *kept: str) -> dict[str, Any]:
            name = str(given.name)
            type = binding.inputs[name].type if name in binding.inputs else binding.outputs[name]
            return {key: given.keys[key] for key in ("format", "order", *kept) if key in given.keys} | {
                "dtype": type.dtype
            }

        return call._replace(
            inputs=[TensorArgument(each.name, keys(each), inputs[str(each.name)]) for each in call.inputs],
            outputs=[
                each if each.name in binding.inputs else each._replace(keys=keys(each, "shape"))
                for each in call.outputs
            ],
            local=self.launch.local or call.local,
            precision=binding.built.precision,
        )
