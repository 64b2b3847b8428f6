"""Parses a text with libclang, and supplies what its Python binding lacks or does too slowly."""

import ctypes
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from clang import cindex

from clgpu_ops.kernels.signature import BUILT_IN_TYPES
from clgpu_ops.kernels.syntax.facts import Diagnostic, Dialect

# The binding has no annotations.
Cursor: TypeAlias = Any
Type: TypeAlias = Any
Unit: TypeAlias = Any
CursorKind, TypeKind = cindex.CursorKind, cindex.TypeKind

_INDEX = cindex.Index.create()
_PRELUDE, _PREFACE = "/clops-prelude.h", "/clops-preface.h"  # Neither is on disk.
_SKIP_BODIES, _KEEP_GOING = 0x40, 0x200
_CONTINUE, _RECURSE = 1, 2
_INTEGER_RESULT = 1
_REINTERPRETED = *BUILT_IN_TYPES, "size_t", "ptrdiff_t", "intptr_t", "uintptr_t"
_HEADERS = "prelude.h", "intel_subgroups.h"
_PRELUDE_TEXT = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in _HEADERS) + "".join(
    f"#define as_{name}(...) __builtin_astype((__VA_ARGS__), {name})\n" for name in _REINTERPRETED
)


class _String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))


def _function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *parameters)((name, cindex.conf.lib))


_characters = _function("clang_getCString", ctypes.c_char_p, _String)
_free_string = _function("clang_disposeString", None, _String)
_file_name = _function("clang_getFileName", _String, cindex.File)
_message = _function("clang_getDiagnosticSpelling", _String, cindex.Diagnostic)
_print = _function("clang_getCursorPrettyPrinted", _String, cindex.Cursor, ctypes.c_void_p)
_evaluate = _function("clang_Cursor_Evaluate", ctypes.c_void_p, cindex.Cursor)
_result_kind = _function("clang_EvalResult_getKind", ctypes.c_int, ctypes.c_void_p)
_result_value = _function("clang_EvalResult_getAsLongLong", ctypes.c_longlong, ctypes.c_void_p)
_free_result = _function("clang_EvalResult_dispose", None, ctypes.c_void_p)
atomic_value_type = _function("clang_Type_getValueType", cindex.Type, cindex.Type)


def _text(string: _String) -> str:
    """The binding takes all text for UTF-8, which a path need not be."""
    text = os.fsdecode(_characters(string) or b"")
    _free_string(string)
    return text


def parse(path: str, texts: dict[str, str], dialect: Dialect, preface: str = "", bodies: bool = True) -> Unit:
    """`texts` stand in for the files at those paths. `preface` comes first, and has no line numbers of the file's."""
    macros = "".join(_definition(name, value) for name, value in dialect.macros)
    # Clang declares an extension's functions if its macro is defined, and defines that only for some by itself.
    extensions = [each for each in dialect.extensions if re.fullmatch(r"\w+", each)]
    arguments = [
        *("-x", "cl", "-target", "spir64" if dialect.address_bits == 64 else "spir", f"-cl-std={dialect.version}"),
        *("-cl-no-stdinc", "-nostdinc", "-Xclang", "-fdeclare-opencl-builtins"),
        *("-Xclang", ",+".join(["-cl-ext=-all", *extensions]), *(f"-D{each}" for each in extensions)),
        *("-Wno-everything", "-ferror-limit=0", "-fno-spell-checking"),
        *("-include", _PRELUDE, *dialect.options, "-include", _PREFACE),
    ]
    files = {_PRELUDE: _PRELUDE_TEXT, _PREFACE: macros + preface, **texts}
    unsaved = [(_argument(name), text.encode(errors="replace")) for name, text in files.items()]
    options = _KEEP_GOING | (0 if bodies else _SKIP_BODIES)
    try:
        return _INDEX.parse(_argument(path), list(map(os.fsencode, arguments)), unsaved, options)
    except cindex.TranslationUnitLoadError:  # Clang caught a crash of its own, for want of memory or stack.
        raise MemoryError from None


def _argument(path: str) -> bytes:
    """A path in a form that Clang cannot take for an option."""
    return os.fsencode(os.path.join(".", path))


def _definition(name: str, value: str | None) -> str:
    """The lines that give Clang a macro as the driver has it."""
    if value is None:
        return f"#undef {name}\n"
    if value.isidentifier() and name in value:  # It takes arguments, or renames a built-in as PoCL's macros do.
        return f"#ifndef {name}\n#define {name} {name}\n#endif\n"
    return f"#undef {name}\n#define {name} {value}\n"


def file_name(file: Any) -> str:
    return str(Path(_text(_file_name(file)))) if file else ""


def errors(unit: Unit) -> Iterator[tuple[int, Diagnostic]]:
    """Each error, after its offset in its file."""
    for each in unit.diagnostics:
        if each.severity >= each.Error:
            at = each.location
            yield at.offset, Diagnostic(file_name(at.file), at.line, _text(_message(each)))


def inclusions(unit: Unit) -> list[tuple[str, list[tuple[str, int]]]]:
    """Each file that was entered, with the file and line of every include that led to it, outermost first."""
    found = []

    def visit(file: Any, stack: Any, depth: int, _: object) -> None:
        places = [(file_name(stack[level].file), stack[level].line) for level in reversed(range(depth))]
        found.append((file_name(cindex.File(file)), places))

    cindex.conf.lib.clang_getInclusions(unit, cindex.callbacks["translation_unit_includes"](visit), None)
    return found


def descendants(cursor: Cursor, kinds: Collection[Any], deep: bool = True) -> list[Cursor]:
    """The nodes of those kinds below `cursor`, in the order of the source."""
    found, numbers, step = [], {kind.value for kind in kinds}, _RECURSE if deep else _CONTINUE

    def visit(child: Cursor, *_: object) -> int:
        if child._kind_id in numbers:
            child._tu = cursor._tu
            found.append(child)
        return step

    cindex.conf.lib.clang_visitChildren(cursor, cindex.callbacks["cursor_visit"](visit), None)
    return found


def printed(cursor: Cursor) -> str:
    """A declaration as Clang understood it, with no macros left."""
    return _text(_print(cursor, None))


def integer_value(expression: Cursor) -> int | None:
    """The value of a constant integer expression."""
    if not (result := _evaluate(expression)):
        return None
    value = int(_result_value(result)) if _result_kind(result) == _INTEGER_RESULT else None
    _free_result(result)
    return value
