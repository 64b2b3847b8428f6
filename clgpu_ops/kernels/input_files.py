"""`InputFiles`: loads the inputs of one call, however often that is bound."""

from clgpu_ops.checks.report import timed
from clgpu_ops.tensors.loaded import Loaded, Remarks
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.sources import Source


class InputFiles:
    """A `Loader` that reads each file once, as a pipe must be. Of random values it keeps only the latest."""

    _RANDOM_KEPT = 16

    def __init__(self) -> None:
        self.phase_ms: dict[str, float] = {}
        self.remarks = Remarks()
        self._files: dict[Source, Loaded] = {}
        self._random: dict[Source, Loaded] = {}

    def __call__(self, source: Source) -> Loaded:
        kept = self._random if source.path is None else self._files
        if source not in kept:
            with timed(self.phase_ms, "load", "total"):
                kept[source] = loaded = load(source, for_kernel=True)
            self.remarks.notes += [each for each in loaded.remarks.notes if each not in self.remarks.notes]
            self.remarks.warnings += [each for each in loaded.remarks.warnings if each not in self.remarks.warnings]
            if len(self._random) > self._RANDOM_KEPT:
                del self._random[next(iter(self._random))]
        return kept[source]
