"""Hypothesis strategies for input that is nearly right, and the checks that every parser must pass on it."""

import copy
import warnings
from contextlib import contextmanager, suppress

from helpers import cli
from hypothesis import strategies as st

from clgpu_ops.errors import InputError

NUMBERS = ["0", "1", "2", "3", "-1", "07", "1.5", "1.f", "1e3", "1e999", "5e-324", "0x1f", "1_0", "nan", "inf"]
NUMBERS += ["\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}", "9" * 19, "9" * 30, "9" * 100, "9" * 5000]
SIGNS = [*"x,:= ()[]{}'\"\\\n\x1f", "é", "\udcff"]


def texts(*words, most=6):
    """Texts joined from a grammar's `words`, awkward numbers and punctuation."""
    pieces = st.one_of(*map(st.sampled_from, filter(None, [words, NUMBERS, SIGNS])))
    return st.lists(pieces, max_size=most).map("".join)


def lists(item, separator=",", most=4):
    return st.lists(item, min_size=1, max_size=most).map(separator.join)


numbers = st.sampled_from(NUMBERS)
json_values = st.recursive(
    st.sampled_from([None, True, 0, -1, 1, 2**31, 2**64, 10**400, 5e-324, 1e308, "", "1", "\0", "\udcff"])
    | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["", "local", "name"]), inner),
    max_leaves=3,
)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def damaged(draw, document):
    """A JSON document with one value replaced or removed."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 4)):
        holder[key] = draw(json_values)
    else:
        del holder[key]
    return document


@contextmanager
def parses_or_refuses():
    """The block may raise `InputError`, and nothing else. It may not warn."""
    # Warnings are recorded, since a parser might catch one that is raised.
    with warnings.catch_warnings(record=True, action="always") as caught, suppress(InputError):
        yield
    assert not caught, caught[0]


def ends_well(*args):
    """Runs a command that may fail, but not by a fault in clops, and not with a Python warning."""
    with parses_or_refuses():
        outcome = cli(*args)
    assert outcome.status in (0, 1, 2, 3), outcome
    return outcome
