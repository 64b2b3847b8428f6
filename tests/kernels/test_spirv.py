"""A damaged SPIR-V module is read or refused, in little time and memory."""

import struct
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import DATA, cli
from hypothesis import given, settings
from hypothesis import strategies as st

from clgpu_ops import InputError
from clgpu_ops.device import served
from clgpu_ops.kernels.spirv import MAGIC, signatures
from clgpu_ops.kernels.suggestions import suggest

VALUES = (DATA / "values.spv").read_bytes()
ENTRY_POINT, VOID, INT, FLOAT, VECTOR, ARRAY, STRUCT, POINTER, FUNCTION_TYPE = 15, 19, 21, 22, 23, 28, 30, 32, 33
CONSTANT, FUNCTION, PARAMETER, FUNCTION_END, DECORATE = 43, 54, 55, 56, 71
GLOBAL, PRIVATE, PACKED = 5, 7, 10
NUMBERS = st.sampled_from([0, 1, 2, 3, 7, 8, 16, 24, 32, 64, 128, 4096, 2**16, 2**31, 2**32 - 1]) | st.integers(0, 60)


def module(types, last, space=GLOBAL):
    """One kernel, whose argument points at the type `last`. Each instruction is an opcode and its operands."""
    instructions = [
        (ENTRY_POINT, 6, 904, ord("k")),
        *types,
        (VOID, 901),
        (POINTER, 902, space, last),
        (FUNCTION_TYPE, 903, 901, 902),
        (FUNCTION, 901, 904, 0, 903),
        (PARAMETER, 902, 905),
        (FUNCTION_END,),
    ]
    words = [word for opcode, *operands in instructions for word in ((len(operands) + 1) << 16 | opcode, *operands)]
    return MAGIC + struct.pack(f"<{4 + len(words)}I", 0x10000, 0, 1000, 0, *words)


def argument(*description):
    return signatures(module(*description), "m.spv")[0].parameters[0]


def read_or_refuse(data):
    tracemalloc.start()
    try:
        with suppress(InputError):
            for signature in signatures(data, "m.spv"):
                for each in signature.parameters:
                    assert all(0 <= offset < each.size for offset, _ in each.scalars)
                    assert each.dtype in (None, "int8", "int16", "int32", "int64", "float16", "float32", "float64")
                assert len(suggest(signature)) == len(signature.parameters)
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, len(VALUES) // 4 - 1), NUMBERS, st.sampled_from("BHI")), max_size=4))
def test_changed_words(changes):
    data = bytearray(VALUES)
    for word, number, size in changes:
        struct.pack_into(f"<{size}", data, 4 * word, number % 256 ** struct.calcsize(f"<{size}"))
    read_or_refuse(bytes(data))


@st.composite
def type_lists(draw):
    """Types with the numbers 1 to 6, which may hold each other or themselves, and constants for arrays' lengths."""
    types, other = [(CONSTANT, 1, 100 + n, *draw(st.lists(NUMBERS, max_size=2))) for n in range(2)], st.integers(1, 6)
    for own in range(1, 7):
        earlier = st.integers(1, max(1, own - 1)) | other
        opcode, *operands = draw(
            st.tuples(st.sampled_from([INT, FLOAT]), st.just(32) | NUMBERS)
            | st.tuples(st.just(VECTOR), earlier, NUMBERS)
            | st.tuples(st.just(ARRAY), earlier, st.integers(100, 101))
            | st.lists(earlier, max_size=4).map(lambda members: (STRUCT, *members))
        )
        types.append((opcode, own, *operands))
    return types


@pytest.mark.full
@settings(max_examples=200)
@given(type_lists(), st.sampled_from([GLOBAL, PRIVATE]))
def test_any_types(types, space):
    for last in range(1, 7):
        read_or_refuse(module(types, last, space))


@pytest.mark.parametrize(
    "types",
    [
        [(FLOAT, 2, 8)],
        [(INT, 2, 0, 0)],
        [(FLOAT, 1, 32), (VECTOR, 2, 1, 2**32 - 1)],
        [(FLOAT, 1, 32), (CONSTANT, 1, 9, 0), (ARRAY, 2, 1, 9)],
        [(FLOAT, 1, 32), (CONSTANT, 1, 9, 0, 2**31), (ARRAY, 2, 1, 9)],
        [(STRUCT, 1, 2), (STRUCT, 2, 1)],
    ],
    ids=["8-bit float", "no width", "long vector", "empty array", "endless array", "cycle"],
)
def test_impossible_types(types):
    with pytest.raises(InputError, match="damaged"):
        argument(types, 2)


def test_large_types_keep_their_size():
    array = [(FLOAT, 1, 32), (CONSTANT, 1, 9, 2**31), (ARRAY, 2, 1, 9)]
    assert (argument(array, 2).size, argument(array, 2).dtype) == (2**33, "float32")
    assert argument(array, 2, PRIVATE).kind == "unsupported"
    doubling = [(FLOAT, 1, 32), *((STRUCT, n + 1, n, n) for n in range(1, 41))]
    assert argument(doubling, 41).size == 4 << 40


def test_a_packed_struct():
    types = [(INT, 1, 8, 0), (INT, 2, 32, 0), (STRUCT, 3, 1, 2)]
    assert argument(types, 3, PRIVATE).scalars == ((0, "int8"), (4, "int32"))
    assert argument([(DECORATE, 3, PACKED), *types], 3, PRIVATE).scalars == ((0, "int8"), (1, "int32"))


def with_word(opcode, place, word):
    """values.spv, with one word changed in its first instruction of that kind."""
    words, start = list(struct.unpack(f"<{len(VALUES) // 4}I", VALUES)), 5
    while words[start] & 0xFFFF != opcode:
        start += words[start] >> 16
    words[start + place] = word
    return struct.pack(f"<{len(words)}I", *words)


def test_a_function_that_begins_inside_another():
    with pytest.raises(InputError, match="damaged"):
        signatures(with_word(PARAMETER, 0, 3 << 16 | FUNCTION), "m.spv")


@pytest.mark.full
def test_a_driver_that_crashes_or_hangs_on_a_module(runner, folder, monkeypatch):
    if not runner.device.spirv:
        pytest.skip("the device does not take SPIR-V")
    load = 61
    Path("m.spv").write_bytes(with_word(load, 3, 999))
    cli("run", "m.spv", "--list").fails(2, "m.spv")
    monkeypatch.setattr(served, "_SPIRV_SECONDS", 0)
    monkeypatch.setattr(served, "_SPIRV_BYTES_A_SECOND", float("inf"))
    Path("m.spv").write_bytes(VALUES)
    cli("run", "m.spv", "--list", "--build-option=-DUNBUILT").fails(2, "passed the limit", "may be damaged")
