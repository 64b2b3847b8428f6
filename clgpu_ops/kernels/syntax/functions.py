"""What a function does with its images, samplers and work-item ids, in its own body and in those that it calls."""

import re
from collections.abc import Iterator
from functools import cached_property

from clgpu_ops.kernels.syntax.c_types import scalar_types
from clgpu_ops.kernels.syntax.libclang import Cursor, CursorKind, descendants, integer_value

# Where an image or sampler comes from: a parameter's position, or a sampler that is declared as normalized.
Origin = int | str
NORMALIZED = "normalized"
# How a sampler is used. An image's uses are the names of the built-ins that it is passed to.
INTEGER_COORDINATES, FLOAT_COORDINATES = "integer coordinates", "float coordinates"

_IMAGE_CALL = re.compile(r"(read|write)_image(f|h|i|ui)")
_LOCAL_SPACE = 2
_NORMALIZED_BIT = 1


class Function:
    """A function that the file defines. `known` holds those met so far, so that each body is walked once."""

    def __init__(self, definition: Cursor, known: dict[int, "Function"]) -> None:
        self.cursor, self._known = definition, known
        self.parameters = list(definition.get_arguments())
        known[definition.hash] = self

    @cached_property
    def _nodes(self) -> list[Cursor]:
        return descendants(self.cursor, [CursorKind.CALL_EXPR, CursorKind.VAR_DECL])

    @cached_property
    def _calls(self) -> list[tuple[str, Cursor, "Function | None"]]:
        """Each call's name and node, and what it calls unless that is a built-in."""
        calls = []
        for call in self._nodes:
            if call.kind == CursorKind.CALL_EXPR:
                definition = call.get_definition()
                is_own = definition is not None and definition.kind == CursorKind.FUNCTION_DECL
                callee = self._known.get(definition.hash) or Function(definition, self._known) if is_own else None
                calls.append((call.spelling, call, callee))
        return calls

    def reachable(self) -> list["Function"]:
        """This function, and all that it calls at any depth."""
        found = [self]
        for each in found:
            found += dict.fromkeys(callee for _, _, callee in each._calls if callee and callee not in found)
        return found

    @cached_property
    def uses(self) -> set[tuple[Origin, str]]:
        """How each image and sampler is used."""
        self.uses = set()  # What a recursive call finds.
        return {(origin, use) for origin, use in self._argument_uses() if origin is not None}

    def _argument_uses(self) -> Iterator[tuple[Origin | None, str]]:
        for name, call, callee in self._calls:
            if callee and callee.uses:
                arguments = list(call.get_arguments())
                for origin, use in callee.uses:
                    yield self._origin(arguments[origin]) if isinstance(origin, int) else origin, use
            elif not callee and _IMAGE_CALL.fullmatch(name):
                image, *rest = call.get_arguments()
                yield self._origin(image), name
                if name.startswith("read") and len(rest) > 1:
                    are_floats = scalar_types(rest[1].type) == {"float32"}
                    yield self._origin(rest[0]), FLOAT_COORDINATES if are_floats else INTEGER_COORDINATES

    def _origin(self, expression: Cursor) -> Origin | None:
        """Follows an image or a sampler back through conversions and variables."""
        while (flags := integer_value(expression)) is None:
            if expression.kind == CursorKind.DECL_REF_EXPR:
                expression = expression.referenced
                if expression.kind == CursorKind.PARM_DECL:
                    return self.parameters.index(expression)
            elif inner := list(expression.get_children()):
                expression = inner[-1]
            else:
                return None
        return NORMALIZED if flags & _NORMALIZED_BIT else None

    def grid_axes(self) -> set[int]:
        """The axes whose global id its own body reads."""
        calls = [call for name, call, _ in self._calls if name == "get_global_id"]
        axes = {integer_value(axis) for call in calls for axis in call.get_arguments()}
        return {axis for axis in axes if axis in (0, 1, 2)}

    def local_bytes(self) -> int:
        """The size of the __local variables that it declares, or a kernel that it calls."""
        variables = [node for each in self.reachable() for node in each._nodes if node.kind == CursorKind.VAR_DECL]
        types = [type for each in variables if (type := each.type.get_canonical()).get_size() > 0]
        return sum(type.get_size() for type in types if type.get_address_space() == _LOCAL_SPACE)
