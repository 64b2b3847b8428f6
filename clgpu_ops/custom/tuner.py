"""Tunes a user's kernel over work-group sizes and the values of --tune-define."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.custom.trial import Arrays, Trial
from clgpu_ops.errors import ClopsError, InputError, KernelFault
from clgpu_ops.report import Json
from clgpu_ops.tuning.search import Candidate, Outcome, Rejected, group_sizes, search
from clgpu_ops.tuning.store import key_of


def variants(texts: Sequence[str]) -> list[str]:
    """Each combination of values, as `TILE=1 UNROLL=2`. The first is the default."""
    lists = []
    for text in texts:
        if not re.fullmatch(r"[A-Za-z_]\w*=[^\s,]+(,[^\s,]+)*", text):
            raise InputError(f"--tune-define {text!r} is not NAME=VALUE,VALUE,... with no spaces.")
        name, _, values = text.partition("=")
        lists.append([f"{name}={value}" for value in dict.fromkeys(values.split(","))])
    return [" ".join(each) for each in product(*lists)]


def identify(trial: Trial, global_text: str) -> tuple[str, Json]:
    """The key under which the winner is stored, given the trial of the default."""
    binding = trial.binding
    tensors = [tensor.describe() for tensor in (*binding.inputs.values(), *binding.outputs.values())]
    code, device = binding.program.code, binding.program.device
    about = {"device": device["name"], "driver": device["driver"], "kernel": binding.signature.name}
    sizes = global_text, binding.global_size, binding.local_size, repr(binding.numbers)
    return key_of(device, code.data.hex(), code.options, about, tensors, sizes), {
        **about,
        "shapes": [t["shape"] for t in tensors],
    }


@dataclass
class Tuner:
    """`make` builds and binds a candidate. A `local` of None there is the command's own --local."""

    make: Callable[[Candidate], Trial]
    default: Candidate
    expected: Arrays
    _trials: dict[Candidate, Trial] = field(default_factory=dict)

    def check(self, candidate: Candidate) -> float:
        def checked() -> float:
            trial = self._trials[candidate] = self._patient(self.make(candidate))
            outputs, report = trial.run()
            for name, array in outputs.items():
                spec, tolerance = trial.binding.outputs[name].spec, Tolerance.given(trial.options)
                report.checks.append(compare(array, self.expected[name], tolerance, spec))
            if not report.ok:
                raise Rejected("wrong", next(check["message"] for check in report.checks if not check["ok"]))
            return report.timings_ms["kernel"]

        return self._guarded(checked)

    def time(self, candidate: Candidate) -> float:
        return self._guarded(lambda: sorted(self._trials[candidate].launch(repeat=3, read_back=False).samples)[1])

    def _patient(self, trial: Trial) -> Trial:
        """A candidate that hangs costs about as long as twenty launches of the default."""
        checks = replace(
            trial.checks, timeout=min(trial.checks.timeout, 2 + self.default_ms / 50), reference=None, padding=False
        )
        return replace(trial, checks=checks, options={**trial.options, "repeat": None})

    default_ms: float = 0.0

    @staticmethod
    def _guarded(work: Callable[[], float]) -> float:
        try:
            return work()
        except ClopsError as error:
            raise Rejected(
                "crashed" if isinstance(error, KernelFault) else "illegal", " ".join(str(error).splitlines()[:2])
            ) from error

    def search(
        self,
        names: Sequence[str],
        most: int,
        fixed_local: bool,
        rounds: bool,
        budget: float,
        on_progress: Callable[[float], None],
    ) -> Outcome:
        others: list[Candidate] = []
        for name in [] if fixed_local else names:
            try:
                grid = self.make(Candidate(name, None)).binding.global_size
            except ClopsError:
                continue  # The search records why.
            others += [Candidate(name, group) for group in group_sizes(grid, most, 16, dividing=not rounds)]
        return search(self, self.default, [Candidate(name, None) for name in names], others, budget, on_progress)
