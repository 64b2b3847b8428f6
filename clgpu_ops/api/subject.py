"""`Subject`: a user's kernel or a pipeline with its checks. It can be run on any inputs and variables."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from clgpu_ops.api.settings import speed_of
from clgpu_ops.checks.report import Report
from clgpu_ops.checks.tolerance import typical_size
from clgpu_ops.engine.job import JobResult
from clgpu_ops.engine.judge import NO_SWEEP, SweepRules
from clgpu_ops.engine.settings import Speed
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.input_files import InputFiles
from clgpu_ops.kernels.operator_call import names_an_operator
from clgpu_ops.kernels.references.base import Offer, Reference
from clgpu_ops.kernels.references.function import FunctionReference, UserFunction
from clgpu_ops.kernels.references.operator import OperatorReference, parse_reference
from clgpu_ops.kernels.variables import first_values, parse_variables
from clgpu_ops.ops.base import Operator
from clgpu_ops.tensors.streams import distinct_seeds, reseeded_failure, sharing_warning
from clgpu_ops.tuning.winners import Winners, fails_own_checks


class Case(NamedTuple):
    """What may differ from one run of a subject to the next."""

    inputs: Sequence[TensorArgument]  # Each has its name. The shapes of later ones may be arithmetic over the first.
    variables: Mapping[str, Number]


class Trial(NamedTuple):
    """How one case is run."""

    speed: Speed
    rules: SweepRules = NO_SWEEP
    keep: bool = False
    expect: Any = None
    is_final: bool = False  # Whether it is the run that the user gets, and no further check or case of a sweep.


class Subject(ABC):
    """A subclass builds its kernels in its constructor, and then sets `own_case` and `reference`."""

    own_case: Case  # The user's own inputs, with each variable at its first value.
    reference: Reference | None

    def __init__(self, options: Mapping[str, Any], known: Mapping[str, Any] | None = None) -> None:
        """`known` are further names for arithmetic, such as the attributes of a model's layer."""
        self.options, self.files = options, InputFiles()
        self.variables = parse_variables(options.get("vary"))
        self.first_values = {**(known or {}), **first_values(self.variables)}
        # A work-group is part of a step's call, and times under Oclgrind mean nothing.
        untuned = options.get("no_tuned") or options.get("sanitize")
        self._speed = speed_of({**options, "local": None, "no_tuned": untuned})

    @property
    @abstractmethod
    def words(self) -> set[str]:
        """The words of all its steps' and rivals' arithmetic, which show the variables that it uses."""

    @abstractmethod
    def bind(self, case: Case) -> BoundCase:
        """Launches nothing. Raises `InputError` for a case that cannot be run, and `ImageLimitError` if too large."""

    @abstractmethod
    def empty_report(self) -> Report:
        """A report of no run, with the notes and warnings about the kernels and the input files."""

    @abstractmethod
    def _run_trial(self, case: Case, trial: Trial) -> JobResult: ...

    @property
    def has_oracle(self) -> bool:
        """Whether something tells the right outputs for any inputs."""
        return self.reference is not None

    def run(self) -> JobResult:
        """Runs the user's own case with all that they asked for."""
        winners = Winners() if self._speed.tune and not self._speed.pending else None  # A model has its own.
        speed = self._speed._replace(pending=winners or self._speed.pending)
        trial = Trial(speed, NO_SWEEP, self.options.get("keep", False), self.options.get("expect"), is_final=True)
        result = self._run_with_distinct_seeds(self.own_case, trial)
        if winners:
            winners.save(speed.tuning_file, result.report)
        result.report.add_times(self.files.phase_ms)
        result.report.notes[:0] = self.files.remarks.notes
        result.report.warnings[:0] = self.files.remarks.warnings
        return result

    def check(self, case: Case, rules: SweepRules, winners: Winners | None = None) -> Report:
        """Runs a case once with every check. Raises as `bind` does, and `KernelFault` for a crash or hang.

        Its launches are those of a plain run: tuned, if the tuning file has the case. But if the user asked for a new
        search, they are the defaults. Given that search's `winners`, it checks those too, and searches no further.
        """
        untuned = self._speed.no_tuned or self._speed.tune
        speed = self._speed._replace(repeat=None, tune=bool(winners), no_tuned=untuned, pending=winners)
        return self._run_with_distinct_seeds(case, Trial(speed, rules)).report

    def tune(self, winners: Winners) -> Report:
        """Tunes the user's own case after a sweep, and fills `winners` in place of the tuning file."""
        # The sweep's progress counts cases, and so is not told of this.
        speed = self._speed._replace(repeat=None, on_progress=lambda share: None, pending=winners)
        return self._run_with_distinct_seeds(self.own_case, Trial(speed, NO_SWEEP)).report

    def expected_size(self, case: Case) -> float:
        """The typical size of what the reference gives, or 0."""
        expected = self.reference.judge(self.bind(case)).expected if self.reference else {}
        return max(map(typical_size, expected.values()), default=0.0)

    def _make_reference(self, offer: Offer) -> Reference | None:
        given = self.options.get("reference")
        if names_an_operator(given):
            return OperatorReference(parse_reference(given), offer)
        if given is None:
            return None
        if isinstance(given, type) and issubclass(given, Operator):
            raise InputError(f"{keyword('reference')} takes an operator, not its class. Write {given.__name__}().")
        return FunctionReference(given if isinstance(given, UserFunction) else UserFunction(given), offer)

    def _run_with_distinct_seeds(self, case: Case, trial: Trial) -> JobResult:
        """Runs a case. If random inputs share a seed, it must pass with distinct ones too."""
        is_random = [isinstance(each.data, str) and each.data.startswith("random:") for each in case.inputs]
        inputs = self.bind(case).inputs if sum(is_random) > 1 else {}
        if not (seeds := distinct_seeds({name: each.source for name, each in inputs.items() if each.source})):
            return self._run_trial(case, trial)

        reseeded = case._replace(inputs=[_with_seed(each, seeds.get(str(each.name))) for each in case.inputs])
        once, again = Trial(trial.speed._replace(repeat=None, baseline=None), trial.rules), None
        if trial.speed.tune and trial.expect is not None:  # The golden is for the user's inputs, and so comes first.
            untuned = once._replace(speed=once.speed._replace(tune=False, no_tuned=True), expect=trial.expect)
            if fails_own_checks(self._run_trial(case, untuned).report):
                return self._run_trial(case, trial)
        if trial.speed.tune and trial.speed.pending:  # A wrong variant could win on equal inputs.
            again = self._run_trial(reseeded, once).report
            trial.speed.pending.is_closed = True  # The user's own inputs only check the winners.
        result = self._run_trial(case, trial)
        report = result.report
        if again:
            report.warnings += [each for each in again.warnings if each not in report.warnings]
        if not self.has_oracle:
            report.warnings.append(sharing_warning(seeds))
        elif report.ok or any(each["ok"] for each in report.versus):
            again = again or self._run_trial(reseeded, once).report
            report.add_failures(again, partial(reseeded_failure, seeds))
            report.versus = [own if new["ok"] else new for own, new in zip(report.versus, again.versus, strict=True)]
        return result


def _with_seed(given: TensorArgument, seed: int | None) -> TensorArgument:
    return given if seed is None else given._replace(keys=given.keys | {"seed": str(seed)})
