"""Completes a rival's call, which states only what differs, from the first kernel's."""

from collections.abc import Mapping, Sequence

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.call import Call, TensorArgument, free_tensors
from clgpu_ops.kernels.input_files import find_input
from clgpu_ops.kernels.signature import Parameter, Signature
from clgpu_ops.tensors.sources import KEYS, names_a_tensor


def inherit(first: Call, first_signature: Signature, signature: Signature, own: Call) -> Call:
    """Each part of `first` goes to the rival's parameter of that name, or else to one in its place, if there is one.

    An input that has the values of one of the first's gets `@NAME` as its data.
    """
    if any(each.name is None for each in (*own.inputs, *own.outputs)):
        raise InputError(f"each of its {keyword('inputs', 'outputs')} needs the name of its argument.")
    inputs = [_linked(each._replace(name=signature.find(str(each.name)).name), first) for each in own.inputs]
    outputs = [each._replace(name=signature.find(str(each.name)).name) for each in own.outputs]
    args = [(signature.find(name).name, value) for name, value in own.args]
    free = free_tensors(signature, own)

    def unclaimed(tensors: Sequence[TensorArgument], mine: Sequence[TensorArgument]) -> list[str]:
        claimed = {each.name for each in mine} | {name for name, _ in args}
        return [str(each.name) for each in tensors if each.name not in claimed]

    to_read, to_write = unclaimed(first.inputs, inputs), unclaimed(first.outputs, outputs)
    readers = {each.name: each.name for each in free if each.name in to_read and each.readable}
    writable = [each.name for each in signature.parameters if each in free or each.name in dict.fromkeys(to_write)]
    writers = {name: name for name in to_write if name in writable and signature.find(name).writable}
    free = [each for each in free if each.name not in (*readers, *writers)]
    renamed = len(outputs) - (len(first.outputs) - len(to_write))  # Its own outputs that the first does not have.
    for name in [name for name in to_write if name not in writers][renamed:][::-1]:
        writers |= _take(name, first_signature, signature, free, [each for each in free if each.writable][::-1])
    for name in to_read:
        if name not in readers and not any(_reads(each, name) for each in inputs):
            readers |= _take(name, first_signature, signature, free, [each for each in free if each.readable])
            if name in writers and name not in readers and signature.find(writers[name]).readable:
                readers[name] = writers[name]  # It is updated in place.

    inherited = [TensorArgument(readers[name], {}, f"@{name}") for name in to_read if name in readers]
    outputs = [TensorArgument(writers[name], {}) for name in to_write if name in writers] + outputs
    args += _inherited_arguments(dict(first.args), first_signature, signature, own._replace(inputs=inherited + inputs))
    taken = {each.name for each in outputs}
    return own._replace(
        inputs=inherited + inputs, outputs=outputs, args=[each for each in args if each[0] not in taken]
    )


def _reads(given: TensorArgument, name: str) -> bool:
    return isinstance(given.data, str) and given.data == f"@{name}"


def _linked(given: TensorArgument, first: Call) -> TensorArgument:
    """An input as `@NAME`, if it is a bare `@` or has the source of one of the first's."""
    names = [str(each.name) for each in first.inputs]
    if names_a_tensor(given.data):
        name = str(given.data)[1:] or (str(given.name) if given.name in names else next(iter(names), ""))
        if name not in names:
            raise InputError(f"there is no {given.data}. The first kernel's inputs are {', '.join(names) or 'none'}.")
        return given._replace(data=f"@{name}")
    if same := find_input(given, sorted(first.inputs, key=lambda each: each.name != given.name)):
        return TensorArgument(given.name, {key: given.keys[key] for key in given.keys.keys() - KEYS}, f"@{same}")
    return given


def _in_its_place(name: str, first: Signature, signature: Signature) -> Parameter | None:
    place = first.parameters.index(first.find(name))
    return signature.parameters[place] if place < len(signature.parameters) else None


def _take(
    name: str, first: Signature, signature: Signature, free: list[Parameter], suitable: Sequence[Parameter]
) -> dict[str, str]:
    """Gives the first's tensor `name` one of the `suitable` parameters, which is then no longer `free`."""
    if not suitable:
        return {}
    in_place = _in_its_place(name, first, signature)
    free.remove(chosen := in_place if in_place is not None and in_place in suitable else suitable[0])
    return {name: chosen.name}


def _inherited_arguments(
    values: Mapping[str, object], first: Signature, signature: Signature, own: Call
) -> list[tuple[str, object]]:
    taken = {signature.find(name).name for name, _ in own.args} | {each.name for each in own.inputs}
    names, first_names = ({each.name for each in which.parameters} for which in (signature, first))
    found = []
    for name, value in values.items():
        parameter = signature.find(name) if name in names else _in_its_place(name, first, signature)
        if parameter is None or parameter.name in taken or parameter.kind != first.find(name).kind:
            continue
        if parameter.name == name or (parameter.name not in first_names and parameter.size == first.find(name).size):
            found.append((parameter.name, value))
    return found


def paired_outputs(own: Sequence[str], first: Sequence[str]) -> dict[str, str]:
    """For each of the first's outputs, the rival's that stands for it: that of the same name, or else the next."""
    spare = [name for name in own if name not in first]
    if len(lacking := [name for name in first if name not in own]) > len(spare):
        raise InputError(f"it has no output to hold to {lacking[len(spare)]}. Name one with {keyword('outputs')}.")
    return {name: name if name in own else spare.pop(0) for name in first}
