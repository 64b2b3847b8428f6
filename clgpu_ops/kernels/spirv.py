"""Reads the kernels' signatures from a SPIR-V module, since drivers keep no argument info for one."""

import struct
from collections.abc import Container, Iterable, Iterator

from clgpu_ops.errors import InputError
from clgpu_ops.kernels.signature import SCALARS, CType, Kind, Parameter, Signature, array_type, struct_type, vector_type
from clgpu_ops.tensors.layout import IMAGE_RANKS

MAGIC = b"\x03\x02\x23\x07"

# Opcodes, storage classes and decorations, from the SPIR-V specification.
_NAME, _ENTRY_POINT, _CONSTANT, _FUNCTION, _PARAMETER, _FUNCTION_END, _DECORATE = 5, 15, 43, 54, 55, 56, 71
_INT, _FLOAT, _VECTOR, _IMAGE, _SAMPLER, _ARRAY, _STRUCT, _POINTER = 21, 22, 23, 25, 26, 28, 30, 32
_FUNCTION_TYPE = 33
_SPACES = {0: "__constant", 4: "__local", 5: "__global"}
_DIMENSIONS = {0: "1d", 1: "2d", 2: "3d", 5: "1d_buffer"}
_NO_WRITE, _PACKED = (38, 6), (10,)
_WIDTHS = {_INT: (8, 16, 32, 64), _FLOAT: (16, 32, 64)}
_VECTOR_LENGTHS = (2, 3, 4, 8, 16)

# A few changed bytes can declare a type of any size, so these bound the work. No real module comes near them.
_MOST_VALUE_BYTES = 1 << 15  # A larger type can only lie behind a pointer, so its scalars are not listed one by one.
_MOST_TYPE_BYTES = 1 << 48
_MOST_ITEMS = 1 << 20  # Parameters and scalars, in all.

Instruction = tuple[int, tuple[int, ...]]


def signatures(data: bytes, path: str) -> list[Signature]:
    try:
        found = list(_Module(data).kernels(path))
    except (LookupError, ValueError, struct.error, RecursionError) as error:
        raise InputError(f"{path} is truncated or damaged SPIR-V. Build it again.") from error
    if not found:
        raise InputError(f"{path} is SPIR-V with no kernel, or is damaged. Build it again.")
    return found


def require_kernels(found: Iterable[Signature], built: Container[str], path: str) -> None:
    """Refuses a module in which the driver has `built` other kernels than those that it declares."""
    if missing := [each.name for each in found if each.name not in built]:
        raise InputError(f"the driver finds no kernel {missing[0]!r} in {path}, which may be damaged. Build it again.")


def _string(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode()


def _number(words: tuple[int, ...]) -> int:
    return sum(word << 32 * place for place, word in enumerate(words))


def _summary(shape: CType) -> CType:
    """The same type with one scalar of each kind, which is all that a buffer's binding needs."""
    return shape._replace(scalars=tuple({dtype: (offset, dtype) for offset, dtype in shape.scalars[::-1]}.values()))


def _image(name: str, operands: tuple[int, ...]) -> Parameter:
    _, dimension, depth, arrayed, multisampled, _, _, access = operands
    type = f"image{_DIMENSIONS[dimension]}{'_array' * bool(arrayed)}{'_msaa' * bool(multisampled)}"
    type += "_depth_t" if depth == 1 else "_t"
    declaration = f"__{('read_only', 'write_only', 'read_write')[access]} {type}"
    return Parameter(name, declaration, "image" if type in IMAGE_RANKS else "unsupported", access != 1, access != 0)


class _Module:
    def __init__(self, data: bytes) -> None:
        words = struct.unpack(f"<{len(data) // 4}I", data)
        self.instructions: list[Instruction] = []
        position = 5
        while position < len(words):
            count, opcode = divmod(words[position], 1 << 16)
            if not count or position + count > len(words):
                raise ValueError
            self.instructions.append((opcode, words[position + 1 : position + count]))
            position += count
        if self.instructions[-1][0] != _FUNCTION_END:
            raise ValueError
        self.names = {each[0]: _string(each[1:]) for each in self._all(_NAME)}
        self.constants = {each[1]: _number(each[2:4]) for each in self._all(_CONSTANT)}
        self.read_only = {each[0] for each in self._all(_DECORATE) if each[1:] == _NO_WRITE}
        self.packed = {each[0] for each in self._all(_DECORATE) if each[1:] == _PACKED}
        self._known: dict[int, CType | None] = {}
        self._begun: set[int] = set()
        self._items = 0
        self.types = {each[0]: (op, each[1:]) for op, each in self.instructions if _INT - 2 <= op <= _POINTER}

    def _all(self, opcode: int) -> list[tuple[int, ...]]:
        return [operands for each, operands in self.instructions if each == opcode]

    def _functions(self) -> dict[int, list[tuple[int, ...]]]:
        """Each function's parameters. Drivers hang on a function that lacks its end, or does not match its type."""
        functions: dict[int, list[tuple[int, ...]]] = {}
        declared = {each[0]: each[2:] for each in self._all(_FUNCTION_TYPE)}
        current: tuple[int, ...] | None = None  # The operands of the function that has begun.
        for opcode, operands in self.instructions:
            if opcode == _FUNCTION and not current:
                current, functions[operands[1]] = operands, []
            elif opcode == _PARAMETER and current:
                functions[current[1]].append(operands)
            elif opcode == _FUNCTION_END and current:
                if tuple(each[0] for each in functions[current[1]]) != declared[current[3]]:
                    raise ValueError
                current = None
            elif opcode in (_FUNCTION, _PARAMETER, _FUNCTION_END):
                raise ValueError
        return functions

    def kernels(self, path: str) -> Iterator[Signature]:
        functions = self._functions()
        for _, function, *name in self._all(_ENTRY_POINT):
            self._count(len(functions[function]))
            parameters = (self._parameter(index, each[0], each[1]) for index, each in enumerate(functions[function]))
            yield Signature(_string(tuple(name)), tuple(parameters), path)

    def _parameter(self, index: int, type_id: int, own_id: int) -> Parameter:
        name = self.names.get(own_id, f"arg{index}")
        opcode, operands = self.types[type_id]
        if opcode == _SAMPLER:
            return Parameter(name, "sampler_t", "sampler")
        if opcode == _IMAGE:
            return _image(name, operands)
        space = _SPACES.get(operands[0]) if opcode == _POINTER else None
        target = operands[1] if opcode == _POINTER else type_id  # A struct by value is a private pointer.
        shape = self._type(target)
        size, scalars = (shape.size, shape.scalars) if shape else (0, ())
        label = self._label(target, scalars)
        if space is None:
            passable = shape and size <= _MOST_VALUE_BYTES
            return Parameter(name, label, "value" if passable else "unsupported", size=size, scalars=scalars)
        writable = space == "__global" and own_id not in self.read_only
        kind: Kind = "local" if space == "__local" else "buffer"
        return Parameter(name, f"{space} {label}*", kind, True, writable, space == "__constant", size, scalars)

    def _label(self, type_id: int, scalars: tuple[tuple[int, str], ...]) -> str:
        if not scalars or self.types[type_id][0] in (_STRUCT, _ARRAY):
            return self.names.get(type_id, "struct" if scalars else "void")
        scalar = next(name for name, dtype in SCALARS.items() if dtype == scalars[0][1])
        return scalar + (str(len(scalars)) if len(scalars) > 1 else "")

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > _MOST_ITEMS:
            raise ValueError

    def _type(self, type_id: int) -> CType | None:
        """None for a type that has no layout here."""
        if type_id not in self._known:
            if type_id in self._begun:  # It holds itself.
                raise ValueError
            self._begun.add(type_id)
            shape = self._known[type_id] = self._lay_out(type_id)
            if shape and not 0 < shape.size <= _MOST_TYPE_BYTES:
                raise ValueError
            self._count(len(shape.scalars) if shape else 1)
        return self._known[type_id]

    def _lay_out(self, type_id: int) -> CType | None:
        opcode, operands = self.types[type_id]
        if opcode in _WIDTHS:
            if (bits := operands[0]) not in _WIDTHS[opcode]:
                raise ValueError
            # SPIR-V for OpenCL does not record whether an integer is signed.
            return CType(bits // 8, bits // 8, ((0, f"{'int' if opcode == _INT else 'float'}{bits}"),))
        if opcode == _VECTOR and (item := self._type(operands[0])):
            if self.types[operands[0]][0] not in _WIDTHS or operands[1] not in _VECTOR_LENGTHS:
                raise ValueError
            return vector_type(item, operands[1])
        if opcode == _ARRAY and (item := self._type(operands[0])):
            size = item.size * (length := self.constants[operands[1]])
            return array_type(item, length) if size <= _MOST_VALUE_BYTES else _summary(item)._replace(size=size)
        if opcode == _STRUCT and operands:
            return self._struct(operands, type_id in self.packed)
        return None

    def _struct(self, member_ids: tuple[int, ...], packed: bool) -> CType | None:
        self._count(len(member_ids))
        members = [member for each in member_ids if (member := self._type(each))]
        if len(members) < len(member_ids):
            return None
        if packed:
            members = [member._replace(alignment=1) for member in members]
        if sum(member.size for member in members) <= _MOST_VALUE_BYTES:
            return struct_type(members)
        self._count(sum(len(member.scalars) for member in members))
        return _summary(struct_type(members))
