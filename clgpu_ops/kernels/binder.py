"""`Binder`: the front end for a user's kernel. It makes the graph of one call, under any macro values or inputs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod

from clgpu_ops.checks.report import describe_tensor, timed
from clgpu_ops.device.base import OCLGRIND, Device, LocalMemory
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.graph.graph import Graph
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.building import build
from clgpu_ops.kernels.call import Call, resolve_names
from clgpu_ops.kernels.inputs import Loader, read_input
from clgpu_ops.kernels.kernel import Kernel, macro_value
from clgpu_ops.kernels.operator import BoundKernel
from clgpu_ops.kernels.presets import NO_PRESET, PRESETS
from clgpu_ops.kernels.signature import require_3d_writes, require_memory
from clgpu_ops.kernels.source import parse_defines
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.dtypes import default_precision
from clgpu_ops.tensors.layout import DTYPES, Precision
from clgpu_ops.tensors.shapes import round_up, show_ints
from clgpu_ops.tensors.text_limits import check_digits
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.store import key_of

MAX_MACRO_VARIANTS = 10_000


def macro_variants(given: Mapping[str, Iterable[object]] | Sequence[str]) -> list[str]:
    """Each combination of the values to tune over, as `TILE=1 UNROLL=2`. The first is the default."""
    if isinstance(given, Mapping):
        given = [f"{name}={_macro_values(values)}" for name, values in given.items()]
    lists: dict[str, list[str]] = {}
    for text in given:
        if not re.fullmatch(r"[A-Za-z_]\w*=[^\s,]+(,[^\s,]+)*", text):
            raise InputError(f"{keyword('tune_define')} {text!r} is not NAME=VALUE,VALUE,... with no spaces.")
        name, _, values = text.partition("=")
        check_digits(values)
        if name in lists:
            raise InputError(f"{keyword('tune_define')} names {name} twice. Give its values once, as {name}=1,2.")
        lists[name] = [f"{name}={value}" for value in dict.fromkeys(values.split(","))]
    if prod(map(len, lists.values())) > MAX_MACRO_VARIANTS:
        raise InputError(
            f"{keyword('tune_define')} passes the limit of {MAX_MACRO_VARIANTS:,} combinations. Give fewer values."
        )
    return [" ".join(each) for each in product(*lists.values())]


def _macro_values(values: object) -> str:
    """One macro's value or values, as `1,2,4`."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return macro_value(values)
    return ",".join(map(macro_value, values))


class Binder:
    """Joins a kernel to a call. The constructor builds it, and checks the call's names against its signature."""

    def __init__(
        self, kernel: Kernel, call: Call, variants: Sequence[str], device: Device, limits: Limits, load: Loader
    ) -> None:
        self.kernel, self.variants, self._limits, self._load = kernel, variants, limits, load
        self.phase_ms: dict[str, float] = {}
        fallback = call.default_precision or self._input_precision(call)
        self._build = cache(partial(build, kernel, device, call.precision, fallback, max_image=limits.max_image))
        with timed(self.phase_ms, "build", "total"):
            self.built = self._build(variants[0])
        has_likely = any(each.name == call.likely_kernel for each in self.built.signatures)
        self._name = kernel.name or (call.likely_kernel if has_likely else None)
        self.signature = self.built.signature(self._name)
        if self.signature.problem:
            raise InputError(f"kernel {self.signature.name} cannot be run: {self.signature.problem}")
        require_3d_writes(self.signature, limits.device)
        self.call = resolve_names(self.signature, call)
        preset = PRESETS.get(self.built.preset or "", NO_PRESET)
        # Oclgrind must see a buffer's true end, so there it has no guards.
        self._default = TensorType(
            (1, 1, 1, 1),
            call.order or preset.order,
            preset.format,
            DTYPES[self.built.precision],
            guarded=limits.device.platform != OCLGRIND,
        )

    def operator(
        self,
        call: Call,
        tolerance: Sequence[float | None] = (),
        vet: Callable[[Binding, Binding], None] = lambda default, variant: None,
    ) -> BoundKernel:
        """`tolerance` is the rtol, atol and ulp under which the tuner compares macro values.

        `vet` raises an `InputError` for a variant that must not be launched.
        """
        default = self._bind(call, self.variants[0])

        @cache
        def bind(variant: str) -> Binding:
            if variant == self.variants[0]:
                return default
            vet(default, binding := self._bind(call, variant))
            return binding

        return BoundKernel(bind=bind, variants=self.variants, tuning_key=self._tuning_key(default, tolerance))

    def graph(self, op: BoundKernel) -> Graph:
        graph, binding = Graph(op.name, self._limits, self._default), op.binding
        for name, type in ({name: each.type for name, each in binding.inputs.items()} | binding.outputs).items():
            graph.place(type, f"argument {name}", movable=False)  # So that a refusal names it.
        graph.outputs = graph.add(op, [graph.add_input(each.data, name=name) for name, each in binding.inputs.items()])
        for name, value in zip(binding.outputs, graph.outputs, strict=True):
            stated = binding.call.order or value.type.order != "nchw"
            value.name, value.stated_order = name, value.type.order if stated else None
        return graph

    def _bind(self, call: Call, variant: str) -> Binding:
        built, fix_samplers = self._build(variant), self.kernel._mends_samplers
        signature, default = built.signature(self._name), replace(self._default, widened=built.emulated)
        scope, max_width = self._numbers(variant), self._limits.image_size[0]
        binding = Binding(built, signature, call, default, scope, self._load, fix_samplers, max_width)
        device = self._limits.device
        local = sum(each.nbytes for each in binding.values.values() if isinstance(each, LocalMemory))
        constant = max(
            (each.type.nbytes for name, each in binding.inputs.items() if signature.find(name).constant), default=0
        )
        name = signature.name + ", with floats for its halves," * built.emulated
        require_memory("local", local + signature.local_bytes, device.local_memory, name)
        require_memory("constant", constant, device.constant_memory, signature.name)
        return binding

    def _numbers(self, variant: str) -> dict[str, int]:
        """The macros that arithmetic may use."""
        defines = self.kernel.defines | parse_defines(variant.split())
        numbers = {name: value for name, value in defines.items() if re.fullmatch(r"-?\d{1,18}", value)}
        # In C, a leading zero makes a number octal.
        return {name: int(value, 8 if re.fullmatch("-?0[0-7]+", value) else 10) for name, value in numbers.items()}

    def _input_precision(self, call: Call) -> Precision:
        """The first input sets the default precision."""
        if not call.inputs:
            return "fp32"
        if call.inputs[0].keys.get("dtype") in ("float16", "fp16"):
            return "fp16"
        scope = {**call.known, **self._numbers(self.variants[0])}
        return default_precision(read_input(call.inputs[0], scope, self._load).data.dtype)

    def _tuning_key(self, binding: Binding, tolerance: Sequence[float | None]) -> str:
        """Stored tuning files hold these keys, so what goes into one must not change."""
        types = [*((name, each.type) for name, each in binding.inputs.items()), *binding.outputs.items()]
        tensors = [{k: v for k, v in describe_tensor(type, name).items() if k != "axes"} for name, type in types]
        program = binding.built.keyed_program or binding.built.program
        device, given = binding.built.device, binding.call.global_size
        about = {"device": device["name"], "driver": device["driver"], "kernel": binding.signature.name}
        total = list(map(round_up, binding.grid, binding.local)) if binding.local else binding.grid
        written = show_ints(given) if isinstance(given, list | tuple) else str(given)
        sizes = written, total, binding.local, repr(binding.numbers)
        # A macro's value that won under a loose tolerance must not serve a run with a tight one.
        choices = sorted(self.variants), tolerance if len(self.variants) > 1 else [], self._limits.max_work_group
        return key_of(device, program.code.hex(), program.options, about, tensors, sizes, choices)
