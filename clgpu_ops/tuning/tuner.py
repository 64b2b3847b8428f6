"""Tunes one step of a plan on the tensors that it really reads: makes the candidates, and checks and times each."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from clgpu_ops.checks.compare import compare, default_tolerance
from clgpu_ops.checks.report import Check, Json
from clgpu_ops.checks.tolerance import Tolerance, typical_size
from clgpu_ops.errors import ClopsError, DeviceError, KernelFault
from clgpu_ops.ops.launches import per_texel
from clgpu_ops.plan.executor import Executor, Inputs
from clgpu_ops.plan.launch import Launch
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.memory import as_values, restart_keeping_tensors
from clgpu_ops.plan.sizing import SizedLaunch, default_group, is_allowed
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.packing import unpack
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import size3
from clgpu_ops.tuning.search import Candidate, Rejected, SearchResult, group_sizes, search
from clgpu_ops.tuning.store import key_of
from clgpu_ops.tuning.timer import start_timing

# From this size on, comparing on the device saves more time than compiling the comparison costs.
_WORTH_COMPARING_THERE = 1 << 20
_MOST_ITEMS = 1024
_ROUNDING_EPSILONS = 1000  # Of the largest value. A sum in a narrower type errs by more.
_LARGEST_FLOAT = 3.4e38  # That a kernel can be given.

# Given a launch's outputs as they lie on the device, says for each that the user's checks cover whether it passes.
Judge = Callable[[Mapping[Tensor, Array], Candidate], Mapping[Tensor, bool]]


def identify(launch: Launch, limits: Limits) -> tuple[str, Json]:
    """The key under which a launch's winner is stored, and words for whoever reads the file."""
    shapes = [list(tensor.shape) for tensor in launch.tensors]
    about = {"device": limits.device.name, "driver": limits.device.driver, "kernel": launch.label, "shapes": shapes}
    key, forced = launch.tuning_key or _built_in_key(launch, limits), limits.device.forced_options
    return key_of(key, forced) if forced else key, about


def _built_in_key(launch: Launch, limits: Limits) -> str:
    code = [(each.program.code.decode(), each.program.options, each.grid) for each in launch.variants()]
    # Sizes and layouts decide the speed. A float, such as a scale's factor, does not.
    words = [word for each in launch.arguments for word in (each if isinstance(each, tuple) else [each])]
    return key_of(limits.device.identity, limits.max_work_group, code, [w for w in words if isinstance(w, int)])


def size_candidate(executor: Executor, launch: Launch, candidate: Candidate) -> SizedLaunch:
    """Raises a `ClopsError` if the candidate cannot be used here."""
    variant = launch if candidate.variant == launch.variant else launch.others.get(candidate.variant)
    if variant is None or len(candidate.local or variant.grid) != len(variant.grid):
        raise DeviceError(f"{launch.label} has no such launch")
    variant = replace(variant, local=candidate.local or variant.local)
    if not is_allowed(variant, executor.limits) or (variant.sizing in ("groups", "fixed") and not variant.local):
        raise DeviceError(f"{candidate.variant} cannot have that work-group")
    return executor.size(replace(variant, group=None))


def _starts(launch: Launch, limits: Limits) -> list[Candidate]:
    """Each variant with its default work-group."""
    if launch.local or launch.tuning_key:
        # A user's variants have no work-group of their own, and looking one up would build it.
        return [Candidate(name, None) for name in launch.others]
    most = limits.most_items(_MOST_ITEMS)
    return [
        Candidate(each.variant, each.group and default_group(each, limits, most))
        for each in launch.variants()
        if is_allowed(each, limits)
    ]


def _other_sizes(launch: Launch, limits: Limits, name: str) -> list[Candidate]:
    """One variant with each work-group that it may have."""
    try:
        variant = launch.others.get(name, launch)
    except ClopsError:
        return []  # It does not build, which the search has recorded.
    if launch.local or variant.sizing == "fixed":
        return []
    most, least = limits.most_items(_MOST_ITEMS), 1 if limits.device.type == "cpu" else 16
    grid = (most, 1, 1) if variant.sizing == "groups" else variant.grid
    groups = group_sizes(grid, most, least, dividing=variant.sizing == "exact")
    return [Candidate(name, each) for each in groups if size3(each)[2] <= limits.device.max_work_items[2]]


def _fitted_tolerance(values: Array) -> Tolerance:
    """The default for their type, with an atol that cannot pass zeros for small values."""
    default, size = default_tolerance(values, values), typical_size(values)
    if not (default.atol and size):
        return default
    least = float(np.finfo(values.dtype).smallest_subnormal)
    return replace(default, atol=min(default.atol, max(size / 100, least)))


class StepTuner:
    """The `Subject` of a search. A candidate is right if it writes what the default launch does, within `tolerance`.

    With no tolerance, each output has the default for its type. A user's kernel may differ by more, as a sum in
    another order does. Then `judge` decides, and for an output that it does not check, the look of the errors.
    """

    def __init__(
        self,
        executor: Executor,
        inputs: Inputs,
        index: int,
        tolerance: Tolerance | None,
        judge: Judge | None = None,
        is_reached: bool = False,
    ) -> None:
        """`is_reached` says that the plan has just run up to this step."""
        self._executor, self._inputs, self._index, self._judge = executor, inputs, index, judge
        self._allows_rounding = tolerance is None
        self._launch, self._default = executor.plan.steps[index].launch, executor.launches[index]
        self._sized = cache(partial(size_candidate, executor, self._launch))
        self._generation = executor.device.generation if is_reached else -1
        self._checked_variants = {self._launch.variant}
        default_ms = self._attempt(self._default)
        # A candidate that hangs costs about as long as twenty launches of the default.
        self._timeout = executor.timeout and min(executor.timeout, 2 + default_ms / 50)
        self._expected = {out: executor.read(out) for out in self._launch.outputs}
        values = {out: as_values(array, out) for out, array in self._expected.items()}
        self._tolerances = {out: tolerance or _fitted_tolerance(each) for out, each in values.items()}
        self._comparisons = {out: self._device_comparison(out) for out in self._expected}

    def search(self, budget: float, on_progress: Callable[[float], None], stored: Candidate | None) -> SearchResult:
        launch, (variant, _, group) = self._launch, self._default
        default = Candidate(variant.variant, group if variant.group else None)
        starts = _starts(launch, self._executor.limits)
        sizes_of = partial(_other_sizes, launch, self._executor.limits)
        if variant.sizing == "round up" and variant.pieces == 1:  # Pieces are whole work-groups.
            starts.insert(0, Candidate(variant.variant, None))  # The driver's choice.
        with self._short_timeout():
            result = search(self, default, starts, sizes_of, budget, on_progress, stored)
        result.record["kernel"] = launch.label
        if launch.local:  # Then the driver had no choice.
            record = result.record
            for each in filter(None, [record["winner"], *record["finalists"], *record["rejected"]]):
                with suppress(ClopsError):
                    each["local"] = launch.others.get(each["variant"], launch).local
            record["gain_over_driver"] = None
        return result

    def check(self, candidate: Candidate) -> float:
        with _rejecting():
            self._clear_leftovers(candidate.variant)
            ms = self._attempt(sized := self._sized(candidate))
            if overruns := self._executor.start_guard_checks(sized.launch)():
                self._executor.device.restart()
                raise Rejected("wrong", str(overruns[0]))
            differing = {out: check for out in self._expected if (check := self._mismatch(out))}
            if differing:
                self._excuse(candidate, differing)
        return ms

    def rejection(self, candidate: Candidate) -> Rejected | None:
        """Why a winner that was found elsewhere does not hold here, if it does not."""
        try:
            with self._short_timeout():
                self.check(candidate)
        except Rejected as refusal:
            return refusal
        return None

    def time(self, candidate: Candidate) -> float:
        with _rejecting():
            self._reach_step()
            return start_timing(self._executor, self._sized(candidate), 1, warm_up=1)()[0]

    @contextmanager
    def _short_timeout(self) -> Iterator[None]:
        usual, self._executor.timeout = self._executor.timeout, self._timeout
        try:
            yield
        finally:
            self._executor.timeout = usual

    def _clear_leftovers(self, variant: str) -> None:
        """A user's variant that lacks a barrier could be right on what the last one left in local memory."""
        device = self._executor.device
        if self._judge and device.has_leftovers(local_memory=variant not in self._checked_variants):
            restart_keeping_tensors(device)
        self._checked_variants.add(variant)

    def _reach_step(self) -> None:
        """Runs the plan up to this step: at the start, and after a crash has cost the device its memory."""
        if self._generation != self._executor.device.generation:
            next(index for index in self._executor.walk(self._inputs) if index == self._index)
            self._generation = self._executor.device.generation

    def _attempt(self, sized: SizedLaunch) -> float:
        """Launches once on poisoned outputs."""
        self._reach_step()
        executor = self._executor
        return executor.launch([*map(executor.fill, self._launch.outputs), *executor.prepare(sized)])[-1]

    def _device_comparison(self, out: Tensor) -> SizedLaunch | None:
        """A launch of cl/mismatch.cl, for a large tensor of floats."""
        if out.nbytes < _WORTH_COMPARING_THERE or not out.suits_built_ins:
            return None
        expected, flag = out.new(), TensorType((1,), format=PLAIN, mem="buffer").new()
        tolerance = self._tolerances[out]
        limits = (min(float(each), _LARGEST_FLOAT) for each in (tolerance.rtol, tolerance.atol))
        launch = per_texel("mismatch", out, {"x": out, "y": expected, "out": flag}, *limits)
        return self._executor.size(replace(launch, constants={expected: self._expected[out]}))

    def _mismatch(self, out: Tensor) -> Check | None:
        """The failed comparison with the default's output, if any. Only the host's, which says why, can fail."""
        executor = self._executor
        if comparison := self._comparisons[out]:
            (flag,) = comparison.launch.outputs
            executor.launch([executor.fill(flag, 0), *executor.prepare(comparison)])
            if not executor.read(flag)[0]:
                return None
        actual, expected = (as_values(unpack(each, out), out) for each in (executor.read(out), self._expected[out]))
        check = compare("tuning", actual, expected, self._tolerances[out], out)
        return None if check["ok"] else check

    def _excuse(self, candidate: Candidate, differing: Mapping[Tensor, Check]) -> None:
        """Rejects a candidate whose outputs are not the default's, unless each of those is right in its own way."""
        outputs = {out: self._executor.read(out) for out in self._expected}
        verdicts = self._judge(outputs, candidate) if self._judge else {}
        for out, check in differing.items():
            if not verdicts.get(out, self._is_rounding(out, check)):
                raise Rejected("wrong", check["message"])

    def _is_rounding(self, out: Tensor, check: Check) -> bool:
        if not (self._allows_rounding and any(each["kind"] == "rounding" for each in check["patterns"])):
            return False
        expected = self._expected[out]
        largest = float(np.abs(expected[np.isfinite(expected)]).max())
        return float(check["max_abs_error"] or 0) <= _ROUNDING_EPSILONS * float(np.finfo(out.dtype).eps) * largest


@contextmanager
def _rejecting() -> Iterator[None]:
    try:
        yield
    except ClopsError as error:
        reason = " ".join(str(error).splitlines()[:2])
        raise Rejected("crashed" if isinstance(error, KernelFault) else "illegal", reason) from error
