"""Reads the `--replace` options of `clops model`."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from clgpu_ops.cli.files import HEADER
from clgpu_ops.cli.kernel_params import BUILDING
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError, naming
from clgpu_ops.tensors.sources import split_words


class Replacements:
    """`steps` is the `replace` of `Runner.load`, and `files` are the tensors that those steps read."""

    def __init__(self, session: Session, values: Mapping[str, Any]) -> None:
        self._session, self._values = session, values
        self.steps: dict[str, list[Any]] = {}
        self.files: list[str] = []
        self._kernels: list[Any] = []
        for text in values["replace"]:
            with naming(f"--replace {text}"):
                pattern, _, line = text.partition("=")
                steps = [list(words) for is_bar, words in groupby(split_words(line), "|".__eq__) if not is_bar]
                if not pattern or not steps or pattern.startswith("run "):
                    raise InputError("it is not NODE=STEP. Write it as 'Relu=run my.cl --in x=@ --out y'.")
                if pattern in self.steps:
                    raise InputError(f"{pattern} is replaced twice. For a pipeline, put | between its steps.")
                self.steps[pattern] = list(map(self._step, steps))

    def _step(self, words: list[str]) -> Any:
        from clgpu_ops.cli import kernel_line
        from clgpu_ops.kernels.operator_call import STEP_SETTINGS, parse_operator

        if words[0] != "run":
            operator = parse_operator(words, STEP_SETTINGS)
            self.files += kernel_line.input_files(operator.inputs)
            return (operator,)
        values = kernel_line.parse_inner_line(
            words[1:],
            {key: self._values[key] for key in BUILDING},
            "A step takes the options that build and call its kernel.",
        )
        kernel_line.protect_source(self._session, values)
        if any((call := kernel_line.read_call(values)).paths):
            raise InputError("a replacement saves no file. Leave it out of --out, and use --dump.")
        self.files += call.files
        self._kernels.append(kernel_line.make_kernel(values))
        return self._kernels[-1], kernel_line.launch_keywords(values, call)

    def protect_headers(self) -> None:
        """Adds those that the builds have read to the session's files."""
        self._session.files.reads(HEADER, *(path for kernel in self._kernels for path in kernel.files_read))
