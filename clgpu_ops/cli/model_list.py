"""`clops model --list`: the layers, their images, and what is unsupported."""

from clgpu_ops.api.models.listing import list_layers
from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import Row, Styled, columns
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.shapes import plural, show_shape


def show_layers(session: Session, model: Prepared, remarks: Remarks) -> int:
    layers, network = list_layers(model), model.network
    inputs, outputs = (
        [
            {"name": name, "shape": list(info.shape), "dtype": info.dtype.name}
            for name in names
            if (info := network.tensors.get(name))
        ]
        for names in (network.inputs, network.outputs)
    )
    data = {"op": "model", "model": model.file.path, "opset": model.file.opset, "inputs": inputs, "outputs": outputs}
    data |= {"layers": layers, "unsupported": network.unsupported(), "max_image": model.options.get("max_image")}
    session.report({**data, "notes": remarks.notes, "warnings": remarks.warnings}, lambda: _rows(data))
    return 0


def _rows(data: Json) -> list[Row]:
    layers = data["layers"]
    rows: list[Row] = [("model", Styled(data["model"], "bold"), f", opset {data['opset']}")]
    for role in ("input", "output"):
        rows += [(role, f"{each['name']}  {show_shape(each['shape'])} {each['dtype']}") for each in data[f"{role}s"]]
    heading, *lines = columns([("name", "type", "output", "image"), *map(_listed_cells, layers)])
    rows.append(("layer", Styled(heading.rstrip(), "dim")))
    for number, (layer, line) in enumerate(zip(layers, lines, strict=True), start=1):
        too_large = ", ".join(
            dict.fromkeys(f"{each['role']} {show_shape(each['image'])}" for each in layer["too_large"])
        )
        remark = f"too large: {too_large}" * bool(too_large) if layer["supported"] else "unsupported"
        rows.append((str(number), line, Styled(f"  {remark}", "bold red")) if remark else (str(number), line.rstrip()))
    if data["max_image"]:
        misfits, limit = sum(each["fits"] is False for each in layers), show_shape(data["max_image"])
        rows.append(("limit", f"{misfits:,} of {plural(len(layers), 'layer')} would not fit images of {limit}"))
    return [*rows, ("unsupported", ", ".join(data["unsupported"]) or "nothing")]


def _listed_cells(layer: Json) -> tuple[str, ...]:
    image = show_shape(layer["image"]) if layer["image"] else "?" if layer["fits"] is None else "buffer"
    return layer["name"], layer["type"], "?" if layer["shape"] is None else show_shape(layer["shape"]), image
