"""Numbers in text, as programs and people write them."""

import io
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, normal

from clgpu_ops import InputError
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.sources import parse_source

pytestmark = pytest.mark.usefixtures("folder")

CLEAN = "1.5 -2 3e-3\n4 5.25 -6\n"
TABLE = np.array([[1.5, -2, 3e-3], [4, 5.25, -6]])


def read(text, keys="", name="x.txt"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(parse_source(name + keys))


def saved(array, **options):
    np.savetxt(stream := io.StringIO(), array, **options)
    return stream.getvalue()


SAME = {
    "spaces": CLEAN,
    "MNN": "1.5\t-2\t0.003\t\n4\t5.25\t-6\t\n",
    "savetxt": saved(TABLE, header="shape 2 3", footer="end"),
    "commas": CLEAN.replace(" ", ","),
    "commas and spaces": CLEAN.replace(" ", ", ").replace("\n", ",\n"),
    "semicolons": CLEAN.replace(" ", ";").replace("\n", ";;\n"),
    "aligned": "   1.5    -2  3e-3\n     4  5.25    -6",
    "indented": "\t1.5\t-2\t3e-3\n\t4\t5.25\t-6",
    "quoted": '"1.5","-2","3e-3"\n"4","5.25","-6"\n',
    "quoted, with a last separator": '"1.5"\t"-2"\t"3e-3"\t""\n"4"\t"5.25"\t"-6"\t""\n',
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "empty rows": "\n \n" + CLEAN.replace("\n", "\n\t\n\n"),
    "comments": "#1 2 3\n1.5 -2 3e-3 # first, of 2\n# größe\n4 5.25 -6\n".encode("cp1252"),
    "a rule of hashes": "########\n## layer 1\n" + CLEAN,
    "signs": "+1.5 \N{MINUS SIGN}2 3E-03\n4. 5.25 -6\n",
    "printed": str(TABLE),
    "a list": str(TABLE.tolist()).replace("], ", "],\n"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_table_however_it_was_written(form):
    loaded = read(SAME[form])
    assert_same(loaded.stored, TABLE)
    assert (loaded.remarks.notes, loaded.remarks.warnings) == ([], [])


@pytest.mark.parametrize("keys", ["", ":dtype=float16"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_another_encoding_is_named(encoding, keys):
    with pytest.raises(InputError, match=r"UTF-16.*Save it as UTF-8"):
        read(f"\N{BYTE ORDER MARK}{CLEAN}".encode(encoding), keys=keys)


@pytest.mark.parametrize("name", ["x.csv", "X.TXT", "x.log", "x"])
def test_any_name_will_do(name):
    assert_same(read(CLEAN, name=name).stored, TABLE)


@pytest.mark.parametrize(
    "title",
    ["a,b,c", "Layer 3", "shape: 1 2 3", "3x3 conv", "输出张量", "output of run 2\n\nc0 c1 c2", '"x 1","y 2",z'],
)
def test_a_title_is_skipped_with_a_note(title):
    loaded = read(f"\n{title}\n{CLEAN}")
    assert_same(loaded.stored, TABLE)
    (note,) = loaded.remarks.notes
    assert "line 2" in note
    assert title.splitlines()[0] in note


@pytest.mark.parametrize("separator", ",\t")
def test_rows_of_empty_cells_are_skipped_with_a_note(separator):
    loaded = read("1.5,-2,3e-3\n,,\n4,5.25,-6\n".replace(",", separator))
    assert_same(loaded.stored, TABLE)
    assert "line 2" in loaded.remarks.notes[0]


def test_a_type_describes_the_numbers_and_not_the_bytes():
    assert read("1 0 1 1\n", ":dtype=bool").stored.tolist() == [True, False, True, True]
    assert read("0.10\n0.20\n0.300\n", ":dtype=float64", "x.out").stored.tolist() == [0.1, 0.2, 0.3]


def test_nan_and_infinity():
    nans = "nan -nan NaN -nan(ind) nan(0x400000) 1.#QNAN -1.#IND00 1.#QNAN0e+000"
    values = read(f"{nans} inf -Infinity 1.#INF -1.#INF00 -0").stored
    assert_same(values, [np.nan] * 8 + [np.inf, -np.inf, np.inf, -np.inf, -0.0])


@pytest.mark.parametrize(
    ("text", "keys", "shape"),
    [
        ("7", "", (1,)),
        ("7", ":shape=()", ()),
        ("5 6 7\n", "", (3,)),
        ("5\n6\n7\n", "", (3,)),
        ("0 1 2\n3 4 5\n", "", (2, 3)),
        ("5 6 7 8\n9 10\n", "", (6,)),
        ("5, 6, 7, 8,\n9, 10,\n", ":shape=1x3x2", (1, 3, 2)),
        ("1.0 2.0 3.0\n4.0 5.0 6.0\n", ":shape=3x2", (3, 2)),  # As many bytes as six float32.
    ],
)
def test_shapes(text, keys, shape):
    loaded = read(text, keys)
    assert_same(loaded.stored.astype(float), np.array(text.replace(",", "").split(), float).reshape(shape))
    assert loaded.remarks.warnings == []


def test_a_text_of_many_blocks():
    x = normal(300, 200).astype(float)
    text = saved(x, fmt="%.17g")
    assert_same(read(text).stored, x)
    with pytest.raises(InputError, match="line 302: 'oops'"):
        read(text + "\n1 oops")


# Each has its line, some words of the message, and the count if a stated shape settles the doubt.
REFUSED = {
    "decimal commas, semicolons": ("1;2\n1,5;2,5\n", 2, "decimal comma", 6),
    "decimal commas, tabs": ("1,5\t2,5\n", 1, "decimal comma", 4),
    "decimal commas, one column": ("1,5\n0,05\n", 2, "decimal comma", 4),
    "decimal commas, some whole": ("3\n1,5\n2,25\n7\n", 2, "decimal comma", 6),
    "decimal commas, quoted": ('"1,5","2,5"\n', 1, "decimal comma", None),
    "thousands": ("12.5 7\n1,234.5 8\n", 2, "thousands", 5),
    "thousands, one column": ("12.5\n1,234.5\n", 2, "thousands", 3),
    "thousands, spaces": ("1 234.5\t2 345.5\n", 1, "thousands", 4),
    "thousands, apostrophes": ("1 2\n1'234.5 8\n", 2, "thousands", None),
    "empty cell": ("1,2,3\n4,,6\n", 2, "empty cell", None),
    "empty first cell": ("1;2;3\n;5;6\n", 2, "empty cell", None),
    "empty last cell": ("1,2,3\n4,5,\n", 2, "empty cell", 5),
    "empty cell, tabs": ("1\t2\t3\n4\t\t6\n", 2, "empty cell", 5),
    "empty first cell, tabs": ("5\t2\t3\n\t5\t6\n", 2, "empty cell", 5),
    "empty last column": ("a,b\n1.5,\n2.5,\n", 2, "empty cell", None),
    "narrow cell": ("1.5,########\n2.5,########\n", 1, "not a number", None),
    "narrow first cell": ("1.5,2\n####,3\n", 2, "not a number", None),
    "narrow cell, one column": ("1.5\n#######\n2.5\n", 2, "spreadsheet", None),
    "German #N/A": ("1.5\n#NV\n2.5\n", 2, "not a number", None),
    "labelled first value": ("output:9.5\n1.5\n", 1, "not a number", None),
    "first value missing": ("<NA>\n1.5\n", 1, "not a number", None),
    "first value an error": ("Err:502\n1.5\n", 1, "not a number", None),
    "empty cell, one column": ('1.5\n""\n2.5\n', 2, "empty cell", None),
    "short row": ("5,2,3\n4,5\n7,8,9\n", 2, "has 2 numbers", 8),
    "pandas": (",0,1\n0,0.5,1.5\n1,2.5,3.5\n", 1, "empty cell", None),
    "pandas, tabs": ("\t0\t1\n0\t0.5\t1.5\n1\t2.5\t3.5\n", 1, "empty cell", 8),
    "pandas, named": (",a,b\n7,5,1\n9,2,3\n", 1, "index", None),
    "pandas' header": ("0,1,2\n0.5,1.5,2.5\n", 1, "number the columns", 6),
    "pandas' index": ("0,0.5,1.5\n1,2.5,3.5\n", 1, "number the rows", 6),
    "index and value": ("i value\n1 0.5\n2 0.25\n3 7\n", 2, "number the rows", 6),
    "index in brackets": ("[0] 0.5\n[1] 0.25\n", 1, "brackets", 4),
    "shape first": ("2 3\n" + CLEAN, 1, "shape or the count", 8),
    "count first": ("3\n0.5\n1.5\n2.5\n", 1, "shape or the count", 4),
    "cut print": ("[[1. 2.]\n [3. 4", 2, "truncated", 4),
    "abridged print": (str(np.arange(2000.0)), 1, "np.save", None),
    "a repr": (repr(TABLE), 1, "'array(' is not a number", None),
    "bad word": ("1 2\n\n3 x4\n", 3, "'x4' is not a number", None),
    "bad word in the first row": ("1.5 oops 3\n4 5 6\n", 1, "'oops'", None),
    "bad word below a header": ("a,b\n1.5,oops\n3,4\n", 2, "'oops'", None),
    "label on the first row": ("out: 1 2 3\n4 5 6\n", 1, "'out:'", None),
    "missing first value": ("NA\n1.5\n", 1, "'NA'", None),
    "spreadsheet's error": ("1.5\n#DIV/0!\n#N/A\n", 2, "'#DIV/0!'", None),
    "MSVC's rounded infinity": ("1 1.#J\n2 3\n", 1, "'1.#J'", None),
    "footer": (CLEAN + "done\n", 3, "'done'", None),
    "only words": ("hello there\n", 1, "'hello'", None),
}


@pytest.mark.parametrize("form", REFUSED)
def test_what_may_be_misread_is_refused_by_its_line(form):
    text, line, words, count = REFUSED[form]
    with pytest.raises(InputError, match=f"x.txt, line {line}: ") as caught:
        read(text)
    assert words in str(caught.value)
    assert ("':shape='" in str(caught.value)) == (count is not None)
    if count:
        assert read(text, f":shape={count}").stored.shape == (count,)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("3,5\n2,25\n", 1, "decimal comma"),
        ("3,234.5\n2,345.5\n", 1, "thousands"),
        ("0,1,2\n7,3,9\n", 1, "number the columns"),
        ("0,7,1\n1,3,1\n2,9,1\n", 1, "number the rows"),
        ("5 2 3\n4 5\n7 8 9\n", 2, "missing value"),
        ("0.5\n9007199254740993\n", 2, "became 9007199254740992"),
        (f"1\n{2**64 + 1}\n", 2, "float64 cannot hold"),
        ("inf 1e308\n2 1e999\n", 2, "became inf"),
    ],
)
def test_a_lesser_doubt_is_a_warning(text, line, words):
    (warning,) = read(text).remarks.warnings
    assert f"line {line}: " in warning
    assert words in warning


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        (f"{2**24 + 1} {-(2**63)} {2**53 + 1}", "", np.int64([2**24 + 1, -(2**63), 2**53 + 1])),
        (f"0 {2**63 - 1}", "", np.int64([0, 2**63 - 1])),
        (f"3 {2**64 - 1}", "", np.uint64([3, 2**64 - 1])),
        ("16777217.0 0.1", "", np.float64([2**24 + 1, 0.1])),
        ("0.1 nan\n", ":dtype=float16", np.float16([0.1, np.nan])),
        ("1.0 -2e2", ":dtype=int32", np.int32([1, -200])),
        ("0 255", ":dtype=uint8:shape=2", np.uint8([0, 255])),
        ("1.00390625 1.00390626 1.01171875 -inf", ":dtype=bfloat16", np.float32([1, 1 + 2**-7, 1 + 2**-6, -np.inf])),
    ],
)
def test_element_types(text, keys, expected):
    loaded = read(text, keys)
    assert_same(numeric(loaded.stored), expected)
    assert loaded.remarks.warnings == []


@pytest.mark.parametrize(("value", "dtype"), [("16777217", "float32"), ("7e4", "float16")])
def test_a_float_type_that_changes_a_value_warns(value, dtype):
    assert f"line 2: {value} does not fit {dtype}" in read(f"1\n{value}", f":dtype={dtype}").remarks.warnings[0]


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("1\n2.5", ":dtype=int32", "line 2: 2.5 does not fit int32"),
        ("1\n-1", ":dtype=uint64", "line 2: -1 does not fit"),
        ("1\nnan", ":dtype=int16", "line 2: nan does not fit"),
        (CLEAN, ":shape=7", "holds 6 numbers"),
        (CLEAN, ":dtype=banana", "banana"),
        ("# nothing\n\n", "", "no numbers"),
    ],
)
def test_keys_that_do_not_fit(text, keys, words):
    with pytest.raises(InputError, match=words):
        read(text, keys)
