"""What a job is asked to do besides computing its outputs."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import NamedTuple

from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.graph.graph import Value
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tuning.baseline import Baseline
from clgpu_ops.tuning.search import Candidate
from clgpu_ops.tuning.winners import Winners


class Expectation(NamedTuple):
    """What an output should hold."""

    value: Value
    array: Array
    notes: Sequence[str] = ()  # On how a file was fitted to the output.


class Checks(NamedTuple):
    verify: bool = False
    expected: Sequence[Expectation] = ()
    tolerance: Tolerance | None = None
    first_step: int = 1  # The number of the graph's first node, in a longer pipeline.
    allow_overflow: bool = False  # Whether `verify` takes infinity for a result past fp16. The caller then judges that.
    # The rest are for kernels that may be faulty.
    # Given their outputs by name, and the launch that made them.
    judge: Callable[[Mapping[str, Array], Candidate], list[Check]] | None = None
    # The same against the default launch, for a tuner's candidate whose output nothing else checks.
    variant_judge: Callable[[Mapping[str, Array], Candidate], list[Check]] | None = None
    timeout: float | None = None
    allow_unwritten: bool = False
    padding: bool = False
    finite: bool = False  # Whether NaN or an infinity from finite inputs fails, and is no mere warning.
    sanitizer: Callable[[], Check] | None = None  # Gives the verdict on the launches so far.


class Speed(NamedTuple):
    """The fields are the options of the same names."""

    repeat: int | None = None
    local: Shape | None = None
    no_fuse: bool = False
    tune: bool = False
    tune_budget: float = 10.0
    tuning_file: str | PathLike[str] | None = None
    no_tuned: bool = False
    on_progress: Callable[[float], None] = lambda share: None
    baseline: Baseline | None = None
    # The rest are no options, but for a job that is one stage of a pipeline.
    is_part: bool = False  # Only the whole is warned of noise.
    pending: Winners | None = None  # Stands in for the tuning file. Whoever made it saves it, once the whole passes.
