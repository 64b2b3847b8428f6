"""Reads the kernels' signatures from a SPIR-V module, since drivers keep no argument info for one."""

import struct
from collections.abc import Iterator

from clgpu_ops.errors import InputError
from clgpu_ops.kernels.signature import SCALARS, CType, Kind, Parameter, Signature, array_type, struct_type, vector_type

MAGIC = b"\x03\x02\x23\x07"

# Opcodes, storage classes and decorations, from the SPIR-V specification.
_NAME, _ENTRY_POINT, _CONSTANT, _FUNCTION, _PARAMETER, _FUNCTION_END, _DECORATE = 5, 15, 43, 54, 55, 56, 71
_INT, _FLOAT, _VECTOR, _IMAGE, _SAMPLER, _ARRAY, _STRUCT, _POINTER = 21, 22, 23, 25, 26, 28, 30, 32
_SPACES = {0: "__constant", 4: "__local", 5: "__global"}
_NO_WRITE = (38, 6)

Instruction = tuple[int, tuple[int, ...]]


def signatures(data: bytes, path: str) -> list[Signature]:
    try:
        return list(_Module(data).kernels(path))
    except (LookupError, ValueError, struct.error, RecursionError) as error:
        raise InputError(f"{path} is truncated or damaged SPIR-V. Build it again.") from error


def _string(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode()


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
        self.constants = {each[1]: each[2] for each in self._all(_CONSTANT)}
        self.read_only = {each[0] for each in self._all(_DECORATE) if each[1:] == _NO_WRITE}
        self.types = {each[0]: (op, each[1:]) for op, each in self.instructions if _INT - 2 <= op <= _POINTER}

    def _all(self, opcode: int) -> list[tuple[int, ...]]:
        return [operands for each, operands in self.instructions if each == opcode]

    def kernels(self, path: str) -> Iterator[Signature]:
        functions: dict[int, list[tuple[int, ...]]] = {}
        current: list[tuple[int, ...]] = []
        for opcode, operands in self.instructions:
            if opcode == _FUNCTION:
                current = functions[operands[1]] = []
            elif opcode == _PARAMETER:
                current.append(operands)
        for _, function, *name in self._all(_ENTRY_POINT):
            parameters = (self._parameter(index, *each) for index, each in enumerate(functions[function]))
            yield Signature(_string(tuple(name)), tuple(parameters), path)

    def _parameter(self, index: int, type_id: int, own_id: int) -> Parameter:
        name = self.names.get(own_id, f"arg{index}")
        opcode, operands = self.types[type_id]
        if opcode == _SAMPLER:
            return Parameter(name, "sampler_t", "sampler")
        if opcode == _IMAGE:
            access = operands[7]
            declaration = f"__{('read_only', 'write_only', 'read_write')[access]} image2d_t"
            is_2d = operands[1] == 1 and not operands[3]
            return Parameter(name, declaration, "image" if is_2d else "unsupported", access != 1, access != 0)
        space = _SPACES.get(operands[0]) if opcode == _POINTER else None
        target = operands[1] if opcode == _POINTER else type_id  # A struct by value is a private pointer.
        shape = self._type(target)
        size, scalars = (shape.size, shape.scalars) if shape else (0, ())
        label = self._label(target, scalars)
        if space is None:
            return Parameter(name, label, "value" if shape else "unsupported", size=size, scalars=scalars)
        writable = space == "__global" and own_id not in self.read_only
        kind: Kind = "local" if space == "__local" else "buffer"
        return Parameter(name, f"{space} {label}*", kind, True, writable, space == "__constant", size, scalars)

    def _label(self, type_id: int, scalars: tuple[tuple[int, str], ...]) -> str:
        if not scalars or self.types[type_id][0] == _STRUCT:
            return self.names.get(type_id, "struct" if scalars else "void")
        scalar = next(name for name, dtype in SCALARS.items() if dtype == scalars[0][1])
        return scalar + (str(len(scalars)) if len(scalars) > 1 else "")

    def _type(self, type_id: int) -> CType | None:
        """SPIR-V for OpenCL does not record whether an integer is signed."""
        opcode, operands = self.types[type_id]
        if opcode in (_INT, _FLOAT):
            return CType(
                operands[0] // 8, operands[0] // 8, ((0, f"{'int' if opcode == _INT else 'float'}{operands[0]}"),)
            )
        if opcode in (_VECTOR, _ARRAY) and (item := self._type(operands[0])):
            return (
                vector_type(item, operands[1]) if opcode == _VECTOR else array_type(item, self.constants[operands[1]])
            )
        if opcode == _STRUCT and all(members := [self._type(each) for each in operands]):
            return struct_type([member for member in members if member])
        return None
