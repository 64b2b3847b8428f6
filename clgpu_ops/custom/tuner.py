"""Tunes a user's kernel over work-group sizes and the values of --tune-define."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Json, Report
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.custom.kernel import Kernel
from clgpu_ops.custom.trial import Arrays, Checks, Trial
from clgpu_ops.errors import ClopsError, InputError, KernelFault
from clgpu_ops.tuning.search import Candidate, Rejected, SearchResult, group_sizes, search
from clgpu_ops.tuning.store import Store, key_of


def variants(texts: Sequence[str]) -> list[str]:
    """Each combination of values, as `TILE=1 UNROLL=2`. The first is the default."""
    lists: list[list[str]] = []
    for text in texts:
        if not re.fullmatch(r"[A-Za-z_]\w*=[^\s,]+(,[^\s,]+)*", text):
            raise InputError(f"--tune-define {text!r} is not NAME=VALUE,VALUE,... with no spaces.")
        name, _, values = text.partition("=")
        if any(other[0].startswith(f"{name}=") for other in lists):
            raise InputError(f"--tune-define names {name} twice. Give its values once, as {name}=1,2.")
        lists.append([f"{name}={value}" for value in dict.fromkeys(values.split(","))])
    return [" ".join(each) for each in product(*lists)]


def best_run(
    kernel: Kernel, checks: Checks, warnings: list[str], on_progress: Callable[[float], None]
) -> tuple[Trial, Arrays, Report]:
    """The run of the default launch, a stored winner, or the winner of a search."""
    options, chosen = kernel.options, kernel.default
    trial, store = kernel.trial(chosen, checks), Store(options.get("tuning_file"), warnings)
    winner, facts = None, []
    looks = not (options.get("tune") or options.get("no_tuned") or kernel.worker.sanitize)
    if options.get("tune"):
        key, about = _identify(kernel, trial)
        holder = store.stored_winner(key)
        outputs, report = trial.run()
        if not report.ok:
            warnings.append("nothing is tuned, since the default launch fails a check.")
            return trial, outputs, report
        outcome = _Tuner(kernel, checks, outputs, report.timings_ms["kernel"]).search(holder, on_progress)
        store.save(key, winner := outcome.winner, about)
        facts = [outcome.record | {"kernel": kernel.signature.name}]
    elif looks and store.entries():
        winner = store.find(_identify(kernel, trial)[0])
    if winner and winner.variant in kernel.variants:
        with suppress(InputError):  # It may need --round-global.
            trial, chosen = kernel.trial(winner, checks), winner
    outputs, report = trial.run()
    report.tuning = facts
    report.launches[0] |= {"variant": chosen.variant, "tuned": chosen == winner}
    report.notes += store.notes(chosen == winner) if looks else []
    return trial, outputs, report


def _identify(kernel: Kernel, default: Trial) -> tuple[str, Json]:
    """The key under which the winner is stored, and words for whoever reads the file."""
    binding = default.binding
    tensors = [tensor.describe() for tensor in (*binding.inputs.values(), *binding.outputs.values())]
    code, device = binding.program.code, binding.program.device
    about = {"device": device["name"], "driver": device["driver"], "kernel": binding.signature.name}
    sizes = kernel.call.global_size, binding.global_size, binding.local_size, repr(binding.numbers)
    # A macro's value that won under a loose tolerance must not serve a run with a tight one.
    tolerance = [kernel.options.get(name) for name in ("rtol", "atol", "ulp") if len(kernel.variants) > 1]
    choices = sorted(kernel.variants), tolerance, kernel.options.get("max_work_group")
    key = key_of(device, code.data.hex(), code.options, about, tensors, sizes, choices)
    return key, {**about, "shapes": [each["shape"] for each in tensors]}


@dataclass
class _Tuner:
    kernel: Kernel
    checks: Checks
    expected: Arrays
    default_ms: float
    _trials: dict[Candidate, Trial] = field(default_factory=dict)

    def check(self, candidate: Candidate) -> float:
        def checked() -> float:
            trial = self._trials[candidate] = self._patient(self.kernel.trial(candidate, self.checks))
            outputs, report = trial.run()
            for name, array in outputs.items():
                spec, tolerance = trial.binding.outputs[name].spec, Tolerance.given(trial.options)
                report.checks.append(compare("tuning", array, self.expected[name], tolerance, spec))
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

    @staticmethod
    def _guarded(work: Callable[[], float]) -> float:
        try:
            return work()
        except ClopsError as error:
            reason = " ".join(str(error).splitlines()[:2]).replace(", or raise --timeout", "")
            raise Rejected("crashed" if isinstance(error, KernelFault) else "illegal", reason) from error

    def search(self, holder: Candidate | None, on_progress: Callable[[float], None]) -> SearchResult:
        kernel, options = self.kernel, self.kernel.options
        most = min(1024, kernel.worker.device().max_work_group, options.get("max_work_group") or 1024)
        firsts, others = [Candidate(name, None) for name in kernel.variants], list[Candidate]()
        for first in firsts if kernel.call.local_size is None else []:
            try:
                grid = kernel.trial(first, self.checks).binding.global_size
            except ClopsError:
                continue  # The search records why.
            groups = group_sizes(grid, most, 16, dividing=not kernel.call.round_global)
            others += [Candidate(first.variant, group) for group in groups]
        budget = options.get("tune_budget") or 10.0
        outcome = search(self, kernel.default, firsts, others, budget, on_progress, holder)
        if kernel.call.local_size is not None:  # Then the driver had no choice.
            facts = outcome.record
            for each in filter(None, [facts["winner"], *facts["finalists"], *facts["rejected"]]):
                trial = self._trials.get(Candidate(each["variant"], None))
                each["local"] = trial and trial.binding.local_size
            facts["gain_over_driver"] = None
        return outcome
