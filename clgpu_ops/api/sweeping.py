"""Carries out `sweep` and `sweep_values`: runs one call of a user's kernel on many inputs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count

from clgpu_ops.api.rerunning import with_values
from clgpu_ops.api.subject import Case, Subject
from clgpu_ops.checks.report import Check, Report, SweepRecord
from clgpu_ops.engine.judge import NO_SWEEP, SweepRules
from clgpu_ops.engine.sensitivity import float_names, fractional_names
from clgpu_ops.errors import ImageLimitError, InputError, KernelFault, keyword
from clgpu_ops.kernels.awkward_values import awkward_values
from clgpu_ops.kernels.bound_case import stored_values
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.sweep import ShapeSearch
from clgpu_ops.tensors.loading import draw
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.sources import Source, random_source, show_keys

# Right kernels lose tiny results to terms of size 1, as exp(x) - 1 does, so here the default atol does not shrink.
_AWKWARD = SweepRules(least_size=1, awkward_values=True)


class Sweeper:
    """Runs the user's own inputs, then other shapes, then other values, as far as the first failure."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._call = subject, subject.own_case
        self._shapes, self._values = bool(subject.options.get("sweep")), bool(subject.options.get("sweep_values"))
        if not self._call.inputs or "expect" in subject.options:
            instead = f"{keyword('reference')} in place of {keyword('expect')}"
            raise InputError(f"a sweep varies the first of {keyword('inputs')}, so it needs one, and {instead}.")
        if "baseline" in subject.options or subject.options.get("tune"):
            options = keyword("tune", "baseline")
            raise InputError(f"a sweep tries many shapes or values, and {options} are for one case. Run them apart.")
        self._binding = subject.bind(self._call)
        if self._values and not any("float" in each.type.dtype for each in self._binding.inputs.values()):
            raise InputError(f"{keyword('sweep_values')} varies float inputs, and this kernel has none. Leave it out.")
        self._report = subject.empty_report()
        self._record: SweepRecord = {
            "passed": 0,
            "skipped": 0,
            "failing_shape": None,
            "command": None,
            "own_inputs_ok": None,
            "values_passed": 0,
            "values_skipped": 0,
            "failing_values": None,
            "failing_inputs": None,
            "failing_variables": None,
            "failed": 0,
            "failures": [],
        }

    def run(self) -> Report:
        report = self._report
        report.sweep = self._record
        own = self._try_own_inputs()
        # Even if those fail, a smaller shape that fails is the better clue.
        if self._shapes:
            with nullcontext() if _passed(own) else suppress(InputError):
                self._sweep_shapes()
        if not _passed(own) and report.ok:
            report.checks = []
            self._fail("sweep" if self._shapes else "sweep-values", "your own inputs fail.", own, {})
            if self._shapes:
                self._record["failing_shape"] = list(self._binding.inputs[str(self._call.inputs[0].name)].type.shape)
        elif not _passed(own):
            report.checks[0]["message"] += " Your own inputs fail too."
        elif self._values and report.ok:
            self._sweep_values()
        return report

    def _try_own_inputs(self) -> list[Check]:
        # They are judged as in a plain run, but that with no reference a sweep of values takes NaN for a failure.
        needs_finite = self._values and "reference" not in self._subject.options
        checks, warnings = self._try(self._call, _AWKWARD if needs_finite else NO_SWEEP)
        self._report.warnings += [each for each in warnings if each not in self._report.warnings]
        self._record["own_inputs_ok"] = _passed(checks)
        return checks

    def _sweep_shapes(self) -> None:
        (first, *others), found = self._call.inputs, dict[Shape, list[Check]]()
        keys = {key: value for key, value in first.keys.items() if key not in ("key", "shape")}
        # In a shape of one element, a result may be tiny by chance.
        rules = SweepRules(least_size=self._subject.expected_size(self._call))

        def call_with(shape: Shape) -> Case:
            return self._call._replace(inputs=[TensorArgument(first.name, keys, random_source(shape)), *others])

        def passes(shape: Shape) -> bool:
            found[shape], _ = self._try(call_with(shape), rules)
            return _passed(found[shape])

        def fits(shape: Shape) -> bool:
            try:
                with suppress(InputError):  # That is for `passes` to report.
                    self._subject.bind(call_with(shape))
            except ImageLimitError:
                return False
            return True

        own = self._binding.inputs[str(first.name)].type
        search = ShapeSearch(own.axis_names, own.shape, passes, fits)
        failing = search.smallest_failure(self._progress(0, 0.5 if self._values else 1))
        passed, skipped = (list(search.results.values()).count(each) for each in (True, None))
        self._record["passed"], self._record["skipped"] = passed, skipped
        if skipped:
            self._warn_of_skipped(plural(skipped, "shape"), search.refusal)
        if failing is None:
            self._report.checks.append({"name": "sweep", "ok": True, "message": f"{plural(passed, 'shape')} passed."})
        else:
            self._record["failing_shape"] = list(failing)
            source = {str(first.name): random_source(failing) + show_keys(keys)}
            self._fail("sweep", f"the smallest failing shape is {show_shape(failing)}.", found[failing], source)

    def _sweep_values(self) -> None:
        record, cases, refusal = self._record, list(self._value_cases()), ""
        on_progress = self._progress(0.5 if self._shapes else 0, 1)
        for done, (name, sources) in enumerate(cases, start=1):
            try:
                checks, _ = self._try(self._with_sources(sources), _AWKWARD)
            except InputError as error:
                record["values_skipped"], refusal = record["values_skipped"] + 1, refusal or f"With {name}: {error}"
                continue
            if not _passed(checks):
                record["failing_values"] = name
                texts = {each: self._source_text(each, source) for each, source in sources.items()}
                self._fail("sweep-values", f"the mildest values that fail are {name}.", checks, texts)
                break
            record["values_passed"] += 1
            on_progress(done / len(cases))
        else:
            if (passed := record["values_passed"]) < 3:
                raise InputError(f"the sweep could run only {passed} of {len(cases)} sets of values. {refusal}")
            self._report.checks.append(
                {"name": "sweep-values", "ok": True, "message": f"{passed} sets of values passed."}
            )
        if refusal:
            self._warn_of_skipped(f"{plural(record['values_skipped'], 'set')} of values", refusal)

    def _value_cases(self) -> Iterator[tuple[str, dict[str, Source]]]:
        """Each kind of value in each input alone, and then in all at once."""
        inputs, names = self._binding.inputs, self._varied_inputs()
        in_use = {each.source.seed or 0 for each in inputs.values() if each.source and each.source.path is None}
        seeds = dict(zip(names, (seed for seed in count(1) if seed not in in_use), strict=False))
        plain = {name: Source(None, shape=inputs[name].type.shape, seed=seeds[name]) for name in names}
        groups = [[name] for name in names] + [names] * (len(names) > 1)
        for kind, distribution in awkward_values(half=any(inputs[name].type.dtype == "float16" for name in names)):
            keys = f" ({show_keys(distribution.keys)})" * bool(distribution.keys)
            for group in groups:
                sources = {name: replace(plain[name], distribution=distribution) for name in group}
                yield f"{kind}{keys} in {' and '.join(group)}", sources

    def _varied_inputs(self) -> list[str]:
        """The float inputs, less any that seem to be indices or a mask beside real data."""
        fixed = self._subject.reference.fixed_inputs if self._subject.reference else ()
        values = stored_values({name: each for name, each in self._binding.inputs.items() if name not in fixed})
        floats, fractional = float_names(values), fractional_names(values)
        names = [name for name in floats if name in (floats[0], *fractional)] if fractional else floats
        if left := [name for name in floats if name not in names]:
            self._report.notes.append(
                f"{' and '.join(left)} held only whole numbers, as indices do, and stayed as given."
            )
        return names

    def _with_sources(self, sources: Mapping[str, Source]) -> Case:
        """The values go in as arrays, since the binder would keep every source that it loads."""
        inputs = [
            with_values(each, self._binding.inputs[str(each.name)].type, draw(sources[str(each.name)]))
            if each.name in sources
            else each
            for each in self._call.inputs
        ]
        return self._call._replace(inputs=inputs)

    def _source_text(self, name: str, source: Source) -> str:
        """The input as a user would write it, stored as their own is."""
        given = next(each.keys for each in self._call.inputs if each.name == name)
        keys = source.distribution.keys | {"seed": source.seed}
        keys |= {key: value for key, value in given.items() if key in ("format", "order")}
        if "dtype" in given:  # On a raw dump the key described the file.
            keys["dtype"] = self._binding.inputs[name].type.dtype
        return random_source(source.shape or ()) + show_keys(keys)

    def _try(self, call: Case, rules: SweepRules) -> tuple[list[Check], list[str]]:
        """The checks and warnings of one case."""
        try:
            report = self._subject.check(call, rules)
        except KernelFault as fault:
            return [{"name": "crash", "ok": False, "message": str(fault)}], []
        return report.checks, report.warnings

    def _fail(self, name: str, message: str, checks: list[Check], sources: Mapping[str, str]) -> None:
        if any(check["name"] == "finite" for check in checks):
            message += f" If NaN or infinity is right there, a {keyword('reference')} can say so."
        self._report.checks += [{"name": name, "ok": False, "message": message}, *checks]
        self._record["failing_inputs"] = [sources.get(str(each.name)) for each in self._call.inputs]

    def _warn_of_skipped(self, cases: str, refusal: str) -> None:
        self._report.warnings.append(f"{cases} could not be run. {refusal.splitlines()[0]}")

    def _progress(self, start: float, end: float) -> Callable[[float], None]:
        on_progress = self._subject.options.get("on_progress", lambda share: None)
        return lambda share: on_progress(start + share * (end - start))


def _passed(checks: list[Check]) -> bool:
    return all(check["ok"] for check in checks)
