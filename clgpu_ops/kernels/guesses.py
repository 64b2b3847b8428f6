"""Guesses a scalar argument's value from its name, by the habits of MNN, Paddle-Lite, MindSpore Lite, TNN and ggml.

Most names are a tensor and one of its sizes, as in input_width, outChannelBlocks or src0_nb1.
"""

import re
from collections.abc import Iterator, Sequence

from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.tensors.arrays import np
from clgpu_ops.tensors.layout import IMAGE_RANKS

# The patterns match a name in `_snake_case`.
_USUAL_VALUES = {
    r"global_(size_)?(dim_)?0|item_ch": "global.x",
    r"global_(size_)?(dim_)?1|item_w": "global.y",
    r"global_(size_)?(dim_)?2|item_h": "global.z",
    r"(\w+_)?pad(s|ding)?_(left|right|top|bottom)|pad(s|ding)?(_(shape|hw|wh|[hwxy]|height|width))?": "0",
    r"(?!batch)(\w+_)?offset(_?\w)?|off_(src|dst)(_\d)?|(src|dst)(_\d)?_off|act(ivation)?_type": "0",
    r"(\w+_)?eps(ilon)?": "1e-5",
}
_CHANNELS = r"(c|ch|channels?)"
# What follows the tensor in a name, and the expression for it. {t} is the tensor.
_SIZES = {
    r"w|width": "{t}.w",
    r"h|height": "{t}.h",
    _CHANNELS: "{t}.c",
    r"n|b|batch(es|_size)?": "{t}.n",
    rf"{_CHANNELS}_(blocks?(_length)?|blks?|slices)|(channels?_?)?c_4|slices": "{t}.c4",
    r"(w|width)_blocks?": "ceil_div({t}.w,{block_w})",
    r"(h|height)_blocks?": "ceil_div({t}.h,{block_h})",
    r"hw|area": "{t}.h*{t}.w",
    r"[bn]hw": "{t}.n*{t}.h*{t}.w",
    r"size|count|numel|(num_)?elements": "{t}.size",
}
_PAIRS = {r"hw|shape": "{t}.h,{t}.w", r"wh": "{t}.w,{t}.h", r"(img|image)_(shape|size)": "{t}.width,{t}.height"}
_ROLES = {"input": "in|input|src|i", "output": "out|output|dst|o", "filter": "filter|kernel|weights?|k"}
_NOT_THE_MAIN_INPUT = re.compile("filter|kernel|weight|bias|scale|gamma|beta|slope|alpha|mask", re.I)
_GGML_SIZES = "{t}.w", "{t}.h", "{t}.c", "{t}.n"  # ne0 is the size of the last axis, and nb0 its step in bytes.


class Guesser:
    """Guesses for one kernel. `inputs` and `outputs` are its tensors, in the order of its signature."""

    def __init__(self, kernel: str, inputs: Sequence[Parameter], outputs: Sequence[Parameter]) -> None:
        self._kernel = kernel
        self._by_name = {_stem(each.name): each for each in reversed([*inputs, *outputs])}
        filters = [each for each in inputs if re.fullmatch(f"(u_)?({_ROLES['filter']})", _stem(each.name))]
        data = [each for each in inputs if not _NOT_THE_MAIN_INPUT.search(each.name)]
        self._by_role = {"input": data or inputs, "output": outputs, "filter": filters}

    def value(self, parameter: Parameter) -> str | None:
        """An expression for each scalar of `parameter`, or None if its name says nothing."""
        name, count = _snake_case(parameter.name), len(parameter.scalars)
        for tensor, size in self._readings(name):
            if expression := self._size(tensor, size, count):
                filled = expression.format(t=tensor.name, block_w=self._block("w", 4), block_h=self._block("h", 1))
                return re.sub(r"ceil_div\((.*),1\)", r"\1", filled)  # Blocks of one need no division.
        value = _look_up(_USUAL_VALUES, name)
        if value == "1e-5" and "float" not in (parameter.dtype or ""):
            return None
        suits = count == 1 or value == "0"  # Only a zero goes for each part of a vector.
        return ",".join([value] * count) if value and suits else None

    def dtype(self, tensor: Parameter, others: Sequence[Parameter]) -> str | None:
        """The type behind a pointer to bytes, if `others` has steps through it as in ggml. An output may have none."""
        readings = (each for other in others for each in self._readings(_snake_case(other.name)))
        stepped = [owner for owner, size in readings if re.fullmatch(r"nb_\d", size)]
        is_tensor = tensor in stepped or (stepped and tensor in self._by_role["output"])
        return self._named_type(tensor) if is_tensor and _is_untyped(tensor) else None

    def _readings(self, name: str) -> Iterator[tuple[Parameter, str]]:
        """Each way to split `name` into a tensor and the rest, the likeliest first."""
        if found := re.fullmatch(r"(n[eb])_(\d?)(\d)", name):  # ne12 is of src1, and ne2 of dst.
            name = f"src_{found[2]}_{found[1]}_{found[3]}" if found[2] else f"dst_{name}"
        for stem in sorted(self._by_name, key=len, reverse=True):
            if name.startswith(f"{stem}_"):
                yield self._by_name[stem], name.removeprefix(f"{stem}_")
        for role, words in _ROLES.items():  # After a single letter the underscore may be missing, as in ih and oc.
            if (found := re.fullmatch(rf"(?:{words})(?:_|(?<=^.)(?=[hwc]$))(\w+)", name)) and self._by_role[role]:
                yield self._by_role[role][0], found[1]
        if len(name) > 1:  # One letter may be anything, such as a size of a matrix product.
            yield from ((each, name) for each in [*self._by_role["input"], *self._by_role["output"]][:1])

    def _size(self, tensor: Parameter, size: str, count: int) -> str | None:
        """The expression for `count` scalars whose name ends in `size`."""
        if count == 2:
            return _look_up(_PAIRS, size)
        if count == 4 and size == "shape":
            return "{t}.n,{t}.h,{t}.w,{t}.c4" if tensor.kind == "image" else "{t}.n,{t}.c,{t}.h,{t}.w"
        if count != 1 or (size == "size" and tensor in self._by_role["filter"]):  # That may be its side or its area.
            return None
        if found := re.fullmatch(r"n([eb])_([0-3])", size):
            axis = int(found[2])
            return _GGML_SIZES[axis] if found[1] == "e" else self._byte_step(tensor, axis)
        if tensor.kind == "image" and (size, IMAGE_RANKS[tensor.image_type]) in (("width", 1), ("depth", 3)):
            return "{t}." + size
        return _look_up(_SIZES, size)

    def _byte_step(self, tensor: Parameter, axis: int) -> str | None:
        """The bytes between neighbours along one of ggml's axes, in a contiguous tensor."""
        dtype = self._named_type(tensor) if _is_untyped(tensor) else tensor.dtype
        return "*".join([str(np.dtype(dtype).itemsize), *_GGML_SIZES[:axis]]) if dtype else None

    def _block(self, axis: str, usual: int) -> int:
        """How many outputs a work-item makes along an axis. MNN names that: conv_2d_c4h1w4."""
        found = re.search(rf"(?<=\d){axis}([1-9])", self._kernel)
        return int(found[1]) if found else usual

    def _named_type(self, tensor: Parameter) -> str | None:
        """A tensor's type by the kernel's name, or None if it is quantized or of integers.

        In mul_mat_f16_f32 the first type is the first input's, and the last is that of the other tensors.
        """
        named = re.findall(r"_(b?f16|f32|i\d\d|i?q\d|mxfp4)(?![a-z\d])", self._kernel) or ["f32"]
        is_first = tensor in self._by_role["input"][:1]
        return {"f16": "float16", "f32": "float32"}.get(named[0 if is_first else -1])


def _is_untyped(tensor: Parameter) -> bool:
    return tensor.kind == "buffer" and (not tensor.scalars or tensor.dtype in ("int8", "uint8"))


def _look_up(table: dict[str, str], name: str) -> str | None:
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, name)), None)


def _snake_case(name: str) -> str:
    """Lower-case words and numbers between underscores: srcChannelC4 becomes src_channel_c_4."""
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


def _stem(name: str) -> str:
    """A tensor's name without the ending that says how it is stored."""
    return re.sub(r"_(ptr|image|img|data|buf|buffer|void)$", "", _snake_case(name))
