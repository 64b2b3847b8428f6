"""Slips in an operator's declaration that nothing else would report."""

from collections import Counter
from typing import get_args

import pytest
from helpers import ROOT

from clgpu_ops.cli.main import _TOOLS
from clgpu_ops.cli.operators import operator_command
from clgpu_ops.ops import _declared
from clgpu_ops.ops.base import Family

KINDS = list(dict.fromkeys(_declared()))


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_name_is_taken_twice():
    assert repeated([*(kind.name for kind in KINDS), *_TOOLS]) == []
    assert repeated(kind.__name__ for kind in KINDS) == []


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_declaration(kind):
    assert kind.family in get_args(Family)
    assert repeated(each.name for each in operator_command(kind).params) == []
    assert f"from {kind.__module__} import *" in (ROOT / "clgpu_ops/__init__.py").read_text("utf-8")
