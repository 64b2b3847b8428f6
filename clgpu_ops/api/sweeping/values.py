"""`ValueSweep`: runs a subject on awkward values, in one shape and under each value of each variable."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from clgpu_ops.api.rerunning import with_values
from clgpu_ops.api.subject import Case
from clgpu_ops.api.sweeping.state import Sweep
from clgpu_ops.engine.judge import SweepRules
from clgpu_ops.engine.sensitivity import float_names, fractional_names
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.conditions import condition_scope
from clgpu_ops.kernels.sweep.awkward_values import awkward_values
from clgpu_ops.kernels.sweep.cases import Cases, cases_for_pairs
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.kernels.variables import show_values
from clgpu_ops.tensors.distribution import Distribution
from clgpu_ops.tensors.loading import draw
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.sources import KEYS, Source, random_source, show_keys
from clgpu_ops.tensors.types import TensorType

# Right kernels lose tiny results to terms of size 1, as exp(x) - 1 does, so here the default atol does not shrink.
AWKWARD = SweepRules(least_size=1, awkward_values=True)
_MOST_FOR_PAIRS = 6  # Each choice of the variables costs a run for every kind of value.


class StandIn(NamedTuple):
    """A case that meets the conditions where the user's own does not, and the keys of its random first input."""

    case: Case
    keys: Mapping[str, Any]


class _ValueSet(NamedTuple):
    name: str
    distribution: Distribution
    inputs: list[str]  # Those that get the values.
    point: Point


class ValueSweep:
    def __init__(self, sweep: Sweep, stand_in: StandIn | None) -> None:
        self._sweep, self._subject, self._stand_in = sweep, sweep.subject, stand_in
        self._base = stand_in.case if stand_in else self._subject.own_case
        self._bound = self._subject.bind(self._base) if stand_in else sweep.own
        first = self._bound.inputs[sweep.first_name].type
        self._space = Space(
            sweep.first_name,
            first,
            # The base's values go first, which makes it the space's own case.
            {name: [*dict.fromkeys([self._base.variables[name], *each])] for name, each in sweep.variables.items()},
            sweep.conditions,
            lambda point: condition_scope(self._bind(point)),
            {**dict(enumerate(map(str, first.shape))), **sweep.formulas},
        )
        self._types = cache(self._input_types)
        self._names = self._varied_inputs()
        in_use = {each.source.seed or 0 for each in self._bound.inputs.values() if each.source and not each.source.path}
        self._seeds = dict(zip(self._names, (seed for seed in count(1) if seed not in in_use), strict=False))

    def run(self) -> None:
        sweep, space, record, cases = self._sweep, self._space, self._sweep.record, Cases(self._space)
        if not (points := cases.first(cases_for_pairs(space, _MOST_FOR_PAIRS))):
            raise InputError(
                f"{keyword('sweep_values')} keeps your shapes, and with them nothing meets {keyword('where')}. "
                f"Change them, or add {keyword(sweep=True)}."
            )
        if self._stand_in:
            sweep.report.notes.append(f"the values were swept at {space.show(space.own)}, which meets the conditions.")
        sets = list(self._value_sets(sorted(points, key=lambda point: point != space.own)))
        ran, unrun, refusal = set[Point](), dict[Point, str](), ""
        sweep.begin_stage(len(sets), 1)
        for each in sets:
            try:
                if not self._passes(each):
                    break
            except InputError as error:
                record["values_skipped"] += 1
                unrun[each.point], refusal = str(error), refusal or f"With {each.name}: {error}"
            else:
                record["values_passed"] += 1
                ran.add(each.point)
        else:
            if (passed := record["values_passed"]) < 3:
                raise InputError(f"the sweep could run only {passed} of {len(sets)} sets of values. {refusal}")
            message = sweep.success(f"{passed} sets of values") + sweep.ruled_out(space, cases.missing(ran), unrun)
            sweep.report.checks.append({"name": "sweep-values", "ok": True, "message": message})
        if refusal:
            skipped = plural(record["values_skipped"], "set")
            sweep.report.warnings.append(f"{skipped} of values could not be run. {refusal.splitlines()[0]}")

    def _value_sets(self, points: list[Point]) -> Iterator[_ValueSet]:
        """Each kind of value in each input alone, and then in all at once under each choice of the variables."""
        names = self._names
        runs = [([name], points[0]) for name in names if len(names) > 1] + [(names, point) for point in points]
        is_half = any(self._bound.inputs[name].type.dtype == "float16" for name in names)
        for kind, distribution in awkward_values(is_half):
            keys = f" ({show_keys(distribution.keys)})" * bool(distribution.keys)
            for group, point in runs:
                variables = f", with {show_values(self._space.named(point))}" * bool(point.values)
                yield _ValueSet(f"{kind}{keys} in {' and '.join(group)}{variables}", distribution, group, point)

    def _passes(self, values: _ValueSet) -> bool:
        """Runs one set, and reports it if it fails."""
        types, plain = self._types(values.point), Source(None, distribution=values.distribution)
        sources = {name: replace(plain, shape=types[name].shape, seed=self._seeds[name]) for name in values.inputs}
        inputs = [
            with_values(each, types[str(each.name)], draw(sources[str(each.name)])) if each.name in sources else each
            for each in self._base.inputs
        ]
        case = Case(inputs, self._space.named(values.point))
        if (outcome := self._sweep.run(case, AWKWARD, f"with {values.name}")).passed:
            return True
        texts = {name: self._source_text(name, source, types[name]) for name, source in sources.items()}
        if self._stand_in:
            first = self._sweep.first_name
            texts.setdefault(first, random_source(types[first].shape) + show_keys(self._stand_in.keys))
        self._sweep.record["failing_values"] = values.name
        self._sweep.fail("sweep-values", f"the mildest values that fail are {values.name}.", outcome, texts, case)
        return False

    def _bind(self, point: Point) -> BoundCase:
        return self._subject.bind(self._base._replace(variables=self._sweep.named(point)))

    def _input_types(self, point: Point) -> dict[str, TensorType]:
        return {name: each.type for name, each in self._bind(point).inputs.items()}

    def _varied_inputs(self) -> list[str]:
        """The float inputs, less any that seem to be indices or a mask beside real data."""
        fixed = self._subject.reference.fixed_inputs if self._subject.reference else ()
        values = stored_values({name: each for name, each in self._bound.inputs.items() if name not in fixed})
        floats, fractional = float_names(values), fractional_names(values)
        if not floats:
            raise InputError(f"{keyword('sweep_values')} varies float inputs, and the reference takes none of them.")
        names = [name for name in floats if name in (floats[0], *fractional)] if fractional else floats
        if left := [name for name in floats if name not in names]:
            note = f"{' and '.join(left)} held only whole numbers, as indices do, and stayed as given."
            self._sweep.report.notes.append(note)
        return names

    def _source_text(self, name: str, source: Source, type: TensorType) -> str:
        """The input as a user would write it, stored as their own is."""
        given = next(each.keys for each in self._base.inputs if each.name == name)
        keys = source.distribution.keys | {"seed": source.seed}
        keys |= {key: value for key, value in given.items() if key not in KEYS}
        if "dtype" in given:  # On a raw dump the key described the file.
            keys["dtype"] = type.dtype
        return random_source(source.shape or ()) + show_keys(keys)
