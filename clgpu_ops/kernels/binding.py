"""Evaluates a call against a kernel's signature: the tensors' types, the arguments' bytes and the work sizes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.device.base import LocalMemory, Sampler
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels import values
from clgpu_ops.kernels.built import BuiltKernel
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.element_types import implied_dtype
from clgpu_ops.kernels.expressions import Number, Scope, sizes
from clgpu_ops.kernels.inputs import Loader, given_shape, read_input
from clgpu_ops.kernels.signature import Parameter, Signature
from clgpu_ops.kernels.tensors import converted, lay_out, natural_size, size_names, stride_warning
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import FRAMEWORKS, NORMALIZED, PLAIN, TEXELS, ImageKind
from clgpu_ops.tensors.shapes import Shape, show_ints
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tensors.worksize import size3


class BoundInput(NamedTuple):
    type: TensorType
    data: Array | Resident
    source: Source | None = None


class Binding:
    """A call, evaluated. A tensor that is updated in place is among both `inputs` and `outputs`.

    `call` comes from `resolve_names`. `default` has the preset's format, and the order and type of a tensor that
    states none. `scope` has the macros that are numbers, and `max_width` is that of the device's images.
    """

    def __init__(
        self,
        built: BuiltKernel,
        signature: Signature,
        call: Call,
        default: TensorType,
        scope: Scope,
        load: Loader,
        fix_samplers: bool,
        max_width: int,
    ) -> None:
        self._max_width = max_width
        self.built, self.signature, self.call, self._default = built, signature, call, default
        self.scope = {**call.known, **scope}  # The names that arithmetic may use. Each tensor adds its sizes.
        self.notes, self.warnings = list(built.notes), [signature.warning] if signature.warning else []
        self.inputs = {str(each.name): self._input(each, load) for each in call.inputs}
        self.outputs = {str(each.name): self._output(each) for each in call.outputs}
        self.grid, self.local = self._work_sizes()
        self.notes += self._plain_buffer_notes()
        self.warnings += self._likely_mistakes()
        self.placeholders: dict[str, BoundInput] = {}  # Zeros, for the tensors that are declared unused.
        self.values: dict[str, bytes | LocalMemory | Sampler] = {}
        self.numbers: dict[str, list[Number]] = {}
        for name, given in call.args:
            with signature.appended_to_errors(f"{keyword(args={name: given})}: "):
                self._argument(signature.find(name), given, fix_samplers)

    def _input(self, given: TensorArgument, load: Loader) -> BoundInput:
        found = read_input(given, self.scope, load, self._default.order)
        name, shape = str(given.name), given_shape(given, self.scope)
        describes_file = found.raw and given.keys.get("dtype", "").lower() not in NORMALIZED
        keys = {key: value for key, value in given.keys.items() if key != "dtype" or not describes_file}
        with self.signature.appended_to_errors():
            is_random = found.source is not None and found.source.path is None
            type = self._type(
                name, keys, found.data.shape if shape is None else shape, None if is_random else found.data.dtype
            )
            data = converted(found, type, name, self.notes, self.warnings)
        self.scope |= size_names(name, type)
        return BoundInput(type, data, found.source)

    def _output(self, given: TensorArgument) -> TensorType:
        name, shape = str(given.name), given_shape(given, self.scope)
        if name in self.inputs:
            if given.keys:
                raise InputError(f"{name} is updated in place, so its keys belong on {keyword('inputs')}.")
            return self.inputs[name].type
        shape = self._default_shape(name) if shape is None else shape
        with self.signature.appended_to_errors():
            type = self._type(name, given.keys, shape, None)
        self.scope |= size_names(name, type)
        return type

    def _default_shape(self, output: str) -> Shape:
        """That of the reference's output in the same place, or else the first input's."""
        types = {name: each.type for name, each in self.inputs.items()}
        shapes = self.call.output_shapes(types, self.scope) if self.call.output_shapes else ()
        if (place := [each.name for each in self.call.outputs].index(output)) < len(shapes):
            return shapes[place]
        if not types:
            raise InputError(
                f"there is no input to take the shape of {output} from. Give its shape in {keyword('outputs')}."
            )
        return next(iter(types.values())).shape

    def _type(self, name: str, keys: Mapping[str, Any], shape: Shape, given: np.dtype[Any] | None) -> TensorType:
        """`given` is the element type of the user's own data for that argument."""
        parameter, default = self.signature.find(name), self._default
        if "dtype" not in keys:
            stated = self.call.precision is not None
            default = replace(default, dtype=implied_dtype(parameter, given, default.dtype, stated, self.warnings))
        type = lay_out(parameter, keys, shape, default, self._default_format(parameter))
        if type.rank_note and type.rank_note not in self.notes:
            self.notes.append(type.rank_note)
        framework = FRAMEWORKS.get(type.given_format)
        is_2d = type.mem == "image" and type.kind.rank == 2
        if framework and framework.too_wide and is_2d and type.image[0] > self._max_width:
            return replace(type, format=framework.too_wide)
        return type

    @property
    def _format(self) -> str:
        return self.call.format or self._default.given_format

    def _default_format(self, parameter: Parameter) -> str:
        """The format of a tensor that states none. Integers and mixed structs stay plain, since most are tables."""
        is_packed = self.call.mem == "buffer" and "float" in (parameter.dtype or "")
        return self._format if parameter.kind == "image" or is_packed else PLAIN

    def _plain_buffer_notes(self) -> Iterator[str]:
        """Points to the framework's buffer layout, where a kernel that may well want it has got plain buffers."""
        framework, call = FRAMEWORKS.get(self._format), self.call
        stated = call.mem or any("format" in each.keys for each in (*call.inputs, *call.outputs))
        takes_images = any(each.kind == "image" for each in self.signature.parameters)
        writes_feature_maps = any(len(each.shape) > 2 and "float" in each.dtype for each in self.outputs.values())
        if framework and framework.buffer != PLAIN and writes_feature_maps and not (stated or takes_images):
            yield f"the buffers are plain. For {framework.title}'s own layout, add {keyword(mem='buffer')}."

    def _work_sizes(self) -> tuple[Shape, Shape | None]:
        first, given, option = next(iter(self.outputs.values())), self.call.global_size, keyword("global_size")
        presets = {"image": natural_size(first), "blocks": first.default_work_size}
        grid = presets.get(str(given)) or sizes(given, self.scope, option)
        if not 1 <= len(grid) <= 3 or max(grid) >= 2**31:
            raise InputError(f"{option} takes image, blocks, or 1 to 3 sizes below 2^31, not {show_ints(grid)}.")
        # Kernels compare their ids with the size before any rounding.
        self.scope |= {f"global.{axis}": size for axis, size in zip("xyz", size3(grid), strict=True)}
        if self.call.local is None:
            return grid, None
        local = sizes(self.call.local, self.scope, keyword("local"))
        if len(local) > 3 or max(local[len(grid) :], default=1) > 1:
            raise InputError(f"{keyword(local=local)} has more axes than the global size {show_ints(grid)}.")
        return grid, (*local, 1, 1, 1)[: len(grid)]

    def _likely_mistakes(self) -> Iterator[str]:
        """Bindings that are legal, but seldom what was meant."""
        if len(self.grid) < (rank := self.signature.grid_rank):
            yield f"get_global_id({rank - 1}) is always 0 here. Try {keyword(global_size='blocks')}."
        types = {name: each.type for name, each in self.inputs.items()} | self.outputs
        yield from self._image_mistakes({name: type for name, type in types.items() if type.mem == "image"})
        for name, type in types.items():
            if warning := stride_warning(self.signature.find(name), type):
                yield warning
            is_first = name == next(iter(self.inputs), name)
            if type.format != PLAIN and type.axis_names in ("w", "n") and type.kind.lanes > 1 and not is_first:
                along = type.axis_names.upper()
                yield f"{name} lies along {along} with one channel. For one value a channel, give it the format vector."

    def _image_mistakes(self, images: Mapping[str, TensorType]) -> Iterator[str]:
        call, first = self.call, next(iter(self.inputs), "")
        keys = {each.name: each.keys for each in (*call.outputs, *call.inputs)}
        in_half = [name for name in images if any(each.endswith("h") for each in self.signature.find(name).image_calls)]
        if any(images[name].dtype == "float32" for name in in_half):
            yield f"the kernel computes in half, and images are in fp32. Add {keyword(precision='fp16')}."
        for name in in_half:
            if (dtype := images[name].given_dtype) in ("unorm16", "snorm16"):
                yield f"{name} is {dtype}, and passes through half, which moves its integers by up to 16."
        is_stated = call.mem or any("format" in each for each in keys.values())
        if call.format and images and not is_stated and all(each.kind.rank != 2 for each in images.values()):
            yield f"{keyword('format')} is for 2-D images. Give any other image a format of its own, with ':format='."
        if first in images and images[first].format == TEXELS:
            for name in self.outputs:
                if name in images and images[name].kind.rank > 1 and not keys[name].keys() & {"format", "shape"}:
                    packed = images[name].format
                    yield f"{name} has the shape of {first}'s texels, but is packed as {packed}. Add ':format=texels'."

    def _argument(self, parameter: Parameter, given: Any, fix_samplers: bool) -> None:
        name = parameter.name
        if parameter.kind in ("image", "buffer") and values.is_unused(given):
            guarded = self._default.guarded and not parameter.constant
            type = TensorType((1024,), format=PLAIN, mem="buffer", guarded=guarded)
            if parameter.kind == "image":
                type = TensorType((1, 4, 1, 1), kind=ImageKind(parameter.image_type))
            self.placeholders[name] = BoundInput(type, np.zeros(type.shape, np.float32))
            return
        value = self.values[name] = values.argument(parameter, given, self.scope, self.built.emulated)
        if parameter.kind == "value" and not values.is_unused(given):
            self.numbers[name] = values.numbers(given, self.scope)
        if isinstance(value, Sampler) and value.normalized and parameter.integer_coordinates:
            fault = f"the normalized sampler {name} is used with integer coordinates"
            if fix_samplers:
                self.notes.append(f"{fault}, so it was made unnormalized.")
                self.values[name] = values.unnormalized(value)
            else:
                remedy = f"Leave out 'normalized', or use {keyword(fix_samplers=True)}."
                self.warnings.append(f"{fault}, which is undefined. {remedy}")
