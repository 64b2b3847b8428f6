"""`--extract`: writes one layer of a model as files, and a command that runs it alone."""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from clgpu_ops.api.models.extracting import as_operator, as_small_model
from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.models.walk import LayerRun, Observer
from clgpu_ops.checks.report import Json
from clgpu_ops.cli.kernel_params import BUILDING
from clgpu_ops.cli.params import flag
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.ops.fields import option_fields
from clgpu_ops.tensors.npy import save_npy
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.shapes import plural

_SHARED = ("format", "mem", "max_image", "max_work_group")
_TOLERANCE = ("rtol", "atol", "ulp")


class Extractor(Observer):
    """A layer that is one built-in operator gets that operator's command. Any other becomes a model of its own."""

    def __init__(self, session: Session, model: Prepared, values: Mapping[str, Any]) -> None:
        super().__init__()
        (pattern, self._folder), self._model, self._values = values["extract"][0], model, values
        layers = model.network.matching(pattern, "--extract")
        if len(layers := [each for each in layers if each.name == pattern] or layers) > 1:
            names = ", ".join(each.name for each in layers[:3])
            raise InputError(f"--extract {pattern!r} matches {plural(len(layers), 'layer')}. Name one, as {names}.")
        self._layer = layer = layers[0]
        self._is_operator = (
            len(layer.calls) == 1 and layer.calls[0].outputs == layer.outputs and layer.name not in model.replacements
        )
        runtime = [name for name in dict.fromkeys(layer.inputs) if name and name not in model.network.constants]
        self._inputs = [
            f"input{index}.npy" for index in range(len(layer.calls[0].inputs if self._is_operator else runtime))
        ]
        self._goldens = [f"golden{index or ''}.npy" for index in range(len(layer.outputs))]
        self._files = [*self._inputs, *self._goldens, *["layer.onnx"] * (not self._is_operator), "command.sh"]
        session.files.writes("the --extract file", *map(self._path, self._files))
        self.record: Json | None = None

    def _path(self, name: str) -> str:
        return os.path.join("." * self._folder.startswith("-"), self._folder, name)

    def prepare(self, run: LayerRun) -> None:
        if run.original is not self._layer:
            return
        extract = (as_operator if self._is_operator else as_small_model)(self._model, run)
        for name, array in zip([*self._inputs, *self._goldens], [*extract.inputs, *extract.goldens], strict=True):
            save_npy(self._path(name), array)
        if extract.model:
            with open_output(self._path("layer.onnx")) as stream:
                stream.write(extract.model)
        options = self._with_own_tolerance(extract.options)
        command = self._command(options, lambda name: shlex.quote(self._path(name)))
        lines = ["#!/bin/sh", 'here=$(cd -- "$(dirname -- "$0")" && pwd)']
        if self._layer.name in self._model.replacements:  # Its files are named as the user gave them.
            lines.append(f"cd {shlex.quote(os.getcwd())} || exit 2")
        lines.append("exec " + self._command(options, lambda name: f'"$here"/{name}') + ' "$@"\n')
        with open_output(self._path("command.sh")) as stream:
            stream.write(os.fsencode("\n".join(lines)))
        self.record = {"layer": self._layer.name, "files": list(map(self._path, self._files)), "command": command}

    def _with_own_tolerance(self, options: dict[str, Any]) -> dict[str, Any]:
        """The user's takes the place of the default, if it was for the layers."""
        values = self._values
        given = {name: values[name] for name in _TOLERANCE if values[name] is not None}
        if not given or values["expect"] or values["expect_dir"] or values["find_precision"]:
            return options
        return {name: value for name, value in options.items() if name not in _TOLERANCE} | given

    def _command(self, own: Mapping[str, Any], path: Callable[[str], str]) -> str:
        values, layer = self._values, self._layer
        options = [(name, values[name]) for name in _SHARED if values[name] not in (None, "nhc4w4")]
        if self._is_operator:
            op = layer.calls[0].op
            words = [op.name]
            fields = ((each, getattr(op, each.name)) for each in option_fields(type(op)))
            options[:0] = [(each.name, value) for each, value in fields if value != each.default]
        else:
            words = ["model", path("layer.onnx")]
        if layer.name in self._model.replacements:
            steps = self._model.replacements[layer.name]
            text = next(t for t in values["replace"] if self._model.options["replace"][t.partition("=")[0]] is steps)
            options.append(("replace", f"*={text.partition('=')[2]}"))
            given = {
                name: values[name] if isinstance(values[name], tuple) else [values[name]]
                for name in (*BUILDING, "sanitize", "check_padding")
            }
            options += [(name, each) for name, several in given.items() for each in several if each]
        words += map(path, self._inputs)
        # With a golden, a model's tolerance would be for that alone, and no longer for its layers.
        has_golden = self._is_operator or own.keys().isdisjoint(_TOLERANCE)
        goldens = [f"--expect {path(name)}" for name in self._goldens if has_golden]
        words += [flag(name, _written(value)) for name, value in (*options, *own.items())]
        return " ".join(["clops", *words, *goldens, "--no-output"])


def _written(value: Any) -> Any:
    """An empty list needs brackets to be a word, and NumPy's numbers would print with their type."""
    return "()" if isinstance(value, tuple) and not value else value.item() if isinstance(value, np.generic) else value
