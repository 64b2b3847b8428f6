"""Clang's types as clops needs them: which scalars a type holds, where they lie, and how to pass it to a kernel."""

import re
from collections.abc import Iterator
from itertools import islice

from clgpu_ops.kernels.signature import BUILT_IN_TYPES, Kind, Parameter
from clgpu_ops.kernels.syntax.libclang import Cursor, Type, TypeKind, atomic_value_type
from clgpu_ops.tensors.layout import IMAGE_RANKS

_FLOATS = {TypeKind.HALF: "float16", TypeKind.FLOAT: "float32", TypeKind.DOUBLE: "float64"}
_SIGNED = TypeKind.CHAR_S, TypeKind.SCHAR, TypeKind.SHORT, TypeKind.INT, TypeKind.LONG, TypeKind.ENUM
_UNSIGNED = TypeKind.BOOL, TypeKind.CHAR_U, TypeKind.UCHAR, TypeKind.USHORT, TypeKind.UINT, TypeKind.ULONG
_SEQUENCES = TypeKind.CONSTANTARRAY, TypeKind.EXTVECTOR, TypeKind.VECTOR
_ARRAYS = TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY
_SPACES = {1: "global", 2: "local", 3: "constant"}
_QUALIFIER = re.compile(r"\b(?:const|volatile|restrict|signed|__(?:global|local|constant|private|generic))\b")
_MOST_SCALARS = 1 << 15  # In a value. No device takes that many bytes of arguments.
OPAQUE = "opaque"  # Stands among the scalars of a type for what is no number, such as a pointer.


def kind_of(type: Type) -> object:
    """The kind of a canonical type, or None for one that the binding has no name for, as for most image types."""
    try:
        return type.kind
    except ValueError:
        return None


def _canonical(type: Type) -> Type:
    """Without typedefs, and for an atomic type, that of its value."""
    if kind_of(type := type.get_canonical()) != TypeKind.ATOMIC:
        return type
    value = atomic_value_type(type)
    value._tu = type._tu
    return value.get_canonical()


def _scalar_name(type: Type) -> str:
    if kind_of(type) == TypeKind.ENUM and type.get_size() != 4:  # One of the usual size takes any int.
        type = type.get_declaration().enum_type.get_canonical()
    if (kind := kind_of(type)) in _SIGNED or kind in _UNSIGNED:
        return f"{'u' * (kind in _UNSIGNED)}int{8 * type.get_size()}"
    return _FLOATS.get(kind, OPAQUE)


def scalar_types(type: Type) -> set[str]:
    """The NumPy names of the scalars that a type holds."""
    names, pending, seen = set(), [type], set()
    while pending:
        kind = kind_of(each := _canonical(pending.pop()))
        if kind in _SEQUENCES or kind in _ARRAYS:
            pending.append(each.element_type)
        elif kind != TypeKind.RECORD:
            names.add(_scalar_name(each))
        elif each.spelling not in seen:
            seen.add(each.spelling)
            pending += [field.type for field in each.get_fields()]
    return names


def is_union(type: Type) -> bool:
    return bool(type.get_canonical().get_declaration().kind.name == "UNION_DECL")


def _scalars(type: Type, offset: int = 0) -> Iterator[tuple[int, str]]:
    """The offset and type of each scalar. As in a C initializer, a union is its first member."""
    if (kind := kind_of(type := _canonical(type))) in _SEQUENCES:
        for index in range(type.element_count):
            yield from _scalars(type.element_type, offset + index * type.element_type.get_size())
    elif kind == TypeKind.RECORD:
        for field in islice(type.get_fields(), 1 if is_union(type) else None):
            yield from _scalars(field.type, offset + field.get_field_offsetof() // 8)
    else:
        yield offset, _scalar_name(type)


def pointee(type: Type) -> Type | None:
    """What a pointer points at, under the name that the source gives it where it can. An array decays to a pointer."""
    for each in (type, type.get_canonical()):
        if kind_of(each) == TypeKind.POINTER:
            return each.get_pointee()
        if kind_of(each) in _ARRAYS:
            return each.element_type
    return None


def type_name(type: Type) -> str:
    """A type's name without qualifiers, in OpenCL's short spelling."""
    name = " ".join(_QUALIFIER.sub("", type.spelling).split())
    return re.sub(r"\(unnamed.*\)", "{...}", name.replace("unsigned ", "u"))


def describe(declaration: Cursor, position: int) -> Parameter:
    """A kernel's parameter, from its declaration alone."""
    name, type = declaration.spelling or f"arg{position}", declaration.type
    spelled = type.get_canonical().spelling
    if image := re.search(r"__(read_only|write_only|read_write) (image\w+_t)", spelled):
        kind: Kind = "image" if image[2] in IMAGE_RANKS else "unsupported"
        return Parameter(name, image[0], kind, image[1] != "write_only", image[1] != "read_only")
    if kind_of(type.get_canonical()) == TypeKind.OCLSAMPLER:
        return Parameter(name, "sampler_t", "sampler")
    if (target := pointee(type)) is None:
        scalars = tuple(islice(_scalars(type), _MOST_SCALARS))
        if len(scalars) in (0, _MOST_SCALARS) or OPAQUE in scalar_types(type):
            return Parameter(name, type_name(type), "unsupported")
        return Parameter(name, type_name(type), "value", size=type.get_size(), scalars=scalars)

    qualified = _qualified_target(type, target)
    space, const = _SPACES.get(qualified.get_address_space(), "global"), qualified.is_const_qualified()
    constant, names = space == "constant", sorted(scalar_types(target) - {OPAQUE})
    text = f"__{space} {'const ' * (const and not constant)}{type_name(target)}*"
    size, scalars = max(target.get_size(), 0) if names else 0, tuple((0, each) for each in names)
    if kind_of(target.get_canonical()) == TypeKind.EXTVECTOR:  # So that the gap after three scalars shows.
        scalars = tuple(_scalars(target))
    if space == "local":
        return Parameter(name, text, "local", size=size, scalars=scalars)
    return Parameter(name, text, "buffer", True, not (const or constant), constant, size, scalars)


def resolved_name(declaration: Cursor) -> str | None:
    """A parameter's type in C, with no typedef in place of a number or a vector. None if it is not simple to write."""
    parameter, target = describe(declaration, 0), pointee(declaration.type)
    if parameter.kind in ("image", "sampler"):
        return parameter.declaration
    written = target or declaration.type
    kind, name = kind_of(type := written.get_canonical()), type_name(written)
    if kind == TypeKind.EXTVECTOR:
        name = f"{type_name(type.element_type)}{type.element_count}"
    elif kind == TypeKind.SCHAR:
        name = "signed char"
    elif kind != TypeKind.ENUM and (kind == TypeKind.VOID or _scalar_name(type) != OPAQUE):
        name = type_name(type)
    if parameter.kind == "unsupported" or not re.fullmatch(r"(\w+ )?\w+", name):
        return None
    if target is None:
        return name
    qualified = _qualified_target(declaration.type, target)
    qualifiers = "const " * qualified.is_const_qualified() + "volatile " * qualified.is_volatile_qualified()
    return f"{parameter.declaration.split()[0]} {qualifiers}{name} *"


def _qualified_target(pointer: Type, target: Type) -> Type:
    """The type with the qualifiers of what `pointer` points at. Clang moves an element's to its array."""
    return (pointer if kind_of(pointer.get_canonical()) in _ARRAYS else target).get_canonical()


def layout_facts(declaration: Cursor) -> Iterator[str]:
    """C expressions that hold if a parameter's type is laid out as Clang has it, where that is up to a compiler."""
    whole = pointee(declaration.type) or declaration.type
    name, size = type_name(whole), whole.get_size()
    has_a_name = re.fullmatch(r"(struct |union |enum )?\w+", name)
    if not has_a_name or size <= 0 or name in BUILT_IN_TYPES or scalar_types(whole) == {OPAQUE}:
        return
    yield f"sizeof({name}) == {size}"
    pending, seen = [("", 0, whole)], set()
    while pending:
        path, start, type = pending.pop()
        if kind_of(type := type.get_canonical()) == TypeKind.RECORD and type.spelling not in seen:
            seen.add(type.spelling)
            for field in type.get_fields():
                if field.spelling.isidentifier():
                    member = f"{path}.{field.spelling}".lstrip(".")
                    offset = start + field.get_field_offsetof() // 8
                    pending.append((member, offset, field.type))
                    yield f"__builtin_offsetof({name}, {member}) == {offset}"
