"""Reads the steps of `clops chain`. Plain operators are run like a single one, and all else as a pipeline."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from clgpu_ops.api.options import CheckOptions, checked
from clgpu_ops.cli.jobs import FileStep, run_files
from clgpu_ops.cli.kernel_params import BUILDING
from clgpu_ops.cli.params import QUOTE_HINT
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.kernels.operator_call import STEP_SETTINGS, OperatorCall, operator_call
from clgpu_ops.tensors.sources import RANDOM, names_a_tensor, split_words


def run_chain(session: Session, input: str, texts: Sequence[str], values: dict[str, Any]) -> int:
    steps = [_parse_step(number, text) for number, text in enumerate(texts, start=1)]
    plain = [step for step in steps if isinstance(step, OperatorCall) and _is_plain(step)]
    for_pipelines = [*CheckOptions.__annotations__, *BUILDING]
    if len(plain) < len(steps) or any(map(values.get, for_pipelines)):
        from clgpu_ops.cli.pipeline import run_pipeline

        return run_pipeline(session, input, texts, steps, values)
    links = []
    for number, (text, step) in enumerate(zip(texts, plain, strict=True), start=1):
        with naming_step(number, text):
            step.kind.check_input_count(1 + len(step.inputs))
            order = checked({"order": step.settings.get("order")}).get("order")
            links.append(FileStep(step.operator({}), step.inputs, order))
    rest = {name: value for name, value in values.items() if name not in for_pipelines}
    return run_files(session, (input,), links, "chain", **rest)


@contextmanager
def naming_step(number: int, text: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"step {number} ({text}): {error}{QUOTE_HINT * (' ' not in text)}") from error


def _parse_step(number: int, text: str) -> OperatorCall | list[str]:
    """An operator, or the words after `run`."""
    with naming_step(number, text):
        words = split_words(text)
        return words[1:] if words[:1] == ["run"] else operator_call(text, STEP_SETTINGS)


def _is_plain(step: OperatorCall) -> bool:
    """Whether it needs no names: none of earlier tensors, and none in arithmetic."""
    has_names = any(names_a_tensor(text) or re.match(rf"{RANDOM}[^:]*[^\dx,():]", text) for text in step.inputs)
    return not (step.arithmetic or has_names or "out" in step.settings)
