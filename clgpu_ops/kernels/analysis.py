"""What a driver does not tell of a source: its typedefs and structs, and how it uses samplers and halves.

This reads the preprocessed text, and only ever informs: the driver compiles the user's own text.
"""

import io
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.kernels.expressions import evaluate, split_list
from clgpu_ops.kernels.signature import CType, array_type, builtin_type, struct_type

_QUALIFIERS = r"\b(?:__)?(?:const|volatile|restrict|global|local|constant|private|signed|static)\b"
_ATTRIBUTE = r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)"
HALF_LITERAL = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)[hH]\b")
NORMALIZED = "CLK_NORMALIZED_COORDS_TRUE"


def closing(text: str, start: int) -> int:
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for found in re.compile(r"[({\[]|[)}\]]").finditer(text, start):
        depth += 1 if found[0] in "({[" else -1
        if not depth:
            return found.end()
    return len(text)


def bare_type(text: str) -> str:
    """A type's name without qualifiers, in OpenCL's short spelling."""
    name = " ".join(re.sub(rf"{_QUALIFIERS}|clops_", "", text).split())
    name = re.sub(r"\b(short|long) int$", r"\1", name)
    return "uint" if name == "unsigned" else name.replace("unsigned ", "u")


class Analysis:
    def __init__(self, code: str, has_fp16: bool) -> None:
        self.raw = code
        self._predefined = ["__OPENCL_VERSION__ 120", "__OPENCL_C_VERSION__ 120", "__IMAGE_SUPPORT__ 1"]
        self._predefined += ["cl_khr_fp16 1"] * has_fp16

    @cached_property
    def text(self) -> str:
        from pcpp import Preprocessor

        preprocessor: Any = Preprocessor()
        preprocessor.line_directive = None
        preprocessor.on_error = lambda *where: None  # The driver reports errors.
        preprocessor.on_directive_unknown = lambda *what: True
        for definition in self._predefined:
            preprocessor.define(definition)
        preprocessor.parse(self.raw)
        output = io.StringIO()
        preprocessor.write(output)
        return re.sub(r'^\s*#.*|"(?:\\.|[^"\\\n])*"', "", output.getvalue(), flags=re.M)

    @cached_property
    def _parts(self) -> tuple[dict[str, str], str]:
        """Each function's text by name, and all that stands outside functions."""
        text = re.sub(_ATTRIBUTE, "", self.text)
        functions: dict[str, str] = {}
        outside, position = "", 0
        while found := re.compile(r"(\w+)\s*\([^(){};]*\)\s*\{").search(text, position):
            outside += text[position : found.start()]
            position = closing(text, found.end() - 1)
            functions[found[1]] = functions.get(found[1], "") + text[found.start() : position]
        return functions, outside + text[position:]

    def reachable(self, kernel: str) -> list[str]:
        """The texts of `kernel` and of every function that it calls."""
        functions, names = self._parts[0], [kernel]
        for name in names:
            called = dict.fromkeys(re.findall(r"(\w+)\s*\(", functions.get(name, "")))
            names += [each for each in called if each in functions and each not in names]
        return [functions.get(name, "") for name in names]

    def resolve(self, name: str, half_size: int = 2, depth: int = 0) -> CType | None:
        """The layout of a scalar, vector, enum or struct type, or None if it is not understood."""
        name = bare_type(name)
        if (found := builtin_type(name, half_size)) or depth > 16:
            return found
        if name.startswith("enum "):
            return builtin_type("int")
        word = re.escape(name.removeprefix("struct "))
        alias = re.search(rf"\btypedef\s+([\w\s]+?)\s+{word}\s*;", self.text)
        if alias and not name.startswith("struct "):
            return self.resolve(alias[1], half_size, depth + 1)
        for each in re.finditer(rf"\b(struct|enum)\b((?:\s|\w|{_ATTRIBUTE})*)\{{([^{{}}]*)\}}([^;]*);", self.text):
            if re.search(rf"\b{word}\b", around := each[2] + " " + each[4]):
                if each[1] == "enum":
                    return builtin_type("int")
                members = list(self._members(each[3], half_size, depth))
                if None in members or "aligned" in around:
                    return None
                return struct_type([member for member in members if member], packed="packed" in around)
        return None

    def _members(self, body: str, half_size: int, depth: int) -> Iterator[CType | None]:
        declarator = r"\w+\s*(?:\[[^\]]+\]\s*)*"
        for statement in filter(str.strip, body.split(";")):
            found = re.fullmatch(rf"\s*([\w\s]+?)\s+({declarator}(?:,\s*{declarator})*)", statement)
            if not found:
                yield None
                continue
            for name in found[2].split(","):
                member = self.resolve(found[1], half_size, depth + 1)
                for length in re.findall(r"\[([^\]]+)\]", name):
                    try:
                        member = member and array_type(member, int(evaluate(length, {})))
                    except InputError:
                        member = None
                yield member

    def is_half(self, name: str) -> bool:
        found = self.resolve(name)
        return found is not None and any(dtype == "float16" for _, dtype in found.scalars)

    def _declared_type(self, name: str, before: str) -> str | None:
        """The type in the last declaration of `name` in the text `before`, or at file scope."""
        earlier = r"(?:\w+\s*(?:=(?:[^;(){},]|\((?:[^()]|\([^()]*\))*\))*)?,\s*)*"
        pattern = rf"(?=\b(\w+)(?:\s|\*|{_QUALIFIERS})+{earlier}\b{re.escape(name)}\s*[=;,)\[])"
        types = re.findall(pattern, self._parts[1] + before)
        return next((each for each in reversed(types) if each == "void" or self.resolve(each)), None)

    def reinterpreted_half(self, kernel: str) -> str | None:
        """Code in `kernel` that relies on a half being two bytes."""
        cast = r"\(((?:\s*\b\w+\b)+)\s*\*(?:\s*\b\w+\b)*\s*\)(?=[\s(&]*(?:[\w\s]+\*\s*\)[\s(&]*)?(\w+))"
        for text in self.reachable(kernel):
            for found in re.finditer(cast, text):
                origin = self._declared_type(found[2], text[: found.start()])
                if origin is not None and self.is_half(origin) != self.is_half(found[1]):
                    return f"the cast of {found[2]} to {bare_type(found[1])}*"
        unions = re.findall(r"\bunion\b[^{;]*\{([^}]*)\}", self._parts[1] + "".join(self.reachable(kernel)))
        words = {word for body in unions for word in re.findall(r"\w+", body)}
        return "a union with a half" if any(map(self.is_half, words)) else None

    def sampler_uses(self, kernel: str) -> Iterator[tuple[str, bool]]:
        """Each sampler that `kernel` reads through, and whether with integer coordinates."""
        for text in self.reachable(kernel):
            for found in re.finditer(r"\bread_image\w+\s*\(", text):
                arguments = split_list(text[found.end() : closing(text, found.end() - 1) - 1])
                if len(arguments) == 3:
                    first = re.search(r"(?:convert_)?([A-Za-z_]\w*)", arguments[2])
                    word = first[1] if first else ""
                    kind = builtin_type(word) or self.resolve(self._declared_type(word, text[: found.start()]) or word)
                    yield arguments[1].strip(), kind is not None and "int" in kind.scalars[0][1]

    def normalized_uses(self, kernel: str) -> set[bool]:
        """For reads through a sampler declared as normalized: True for integer coordinates, False for others."""
        if NORMALIZED not in self.raw:
            return set()
        scope = self._parts[1] + "".join(self.reachable(kernel))
        normalized = set(re.findall(rf"\bsampler_t\s+(?:const\s+)?(\w+)\s*=[^;]*{NORMALIZED}", scope))
        parameters = set(re.findall(r"\bsampler_t\s+(\w+)\s*[,)]", "".join(self.reachable(kernel)[1:])))
        names = normalized | parameters if normalized else normalized
        return {integer for name, integer in self.sampler_uses(kernel) if name in names or NORMALIZED in name}

    def misuses_samplers(self, kernels: list[str] | None) -> bool:
        """Whether one of `kernels`, or any function, gives a normalized sampler integer coordinates."""
        return NORMALIZED in self.raw and any(True in self.normalized_uses(name) for name in kernels or self._parts[0])

    @cached_property
    def half_use(self) -> str | None:
        """ "storage" if halves are only behind vload_half and vstore_half, which need no extension; or "arithmetic"."""
        if not re.search(r"half|imageh|HALF_", self.raw) and not HALF_LITERAL.search(self.raw):
            return None
        text = self.text
        computes = rf"\bhalf(?:\d+\b|\b(?!(?:\s|{_QUALIFIERS})*\*))|\b(?:convert|as)_half|_imageh\b|\bHALF_M(?:AX|IN)\b"
        if re.search(computes, text) or HALF_LITERAL.search(text):
            return "arithmetic"
        if re.search(r"\bhalf\b", text):
            return "storage" if re.search(r"\bv(?:load|store)a?_half", text) else "arithmetic"
        return None
