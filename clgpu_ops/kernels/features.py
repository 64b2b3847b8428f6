"""Tells which optional feature of OpenCL a failed build needed, such as subgroups, and how to get it."""

import re
from collections.abc import Sequence

from clgpu_ops.device.base import OCLGRIND, DeviceInfo
from clgpu_ops.errors import keyword
from clgpu_ops.kernels.signature import POCL_PREFIX

_SUBGROUP_FUNCTION = re.compile(r"(intel_)?sub_group_\w+|get_\w*sub_groups?(_\w+)?")
_INSTALL_POCL = (
    "Install a driver that has them, such as PoCL 7.1: 'micromamba create -p DIR -c conda-forge pocl=7.1', then set "
    "OCL_ICD_VENDORS=DIR/etc/OpenCL/vendors and CLOPS_PLATFORM='PoCL 7.1'."
)

_INTEL = "Intel's CPU runtime"
_POCL_OR_INTEL = f"conda-forge's pocl or {_INTEL}"
# The names that belong to an optional feature; the feature; the extension that shows it; and a driver that has it.
_FEATURES = [
    (r"intel_sub_group\w+", "Intel's subgroups", "cl_intel_subgroups", _POCL_OR_INTEL),
    (r"qcom_\w+|QCOM_\w+", "Qualcomm's extensions", "cl_qcom_", "Adreno's"),
    (r"arm_\w+", "Arm's extensions", "cl_arm_", "Mali's"),
    (r"amd_\w+", "AMD's extensions", "cl_amd_", "AMD's"),
    (r"sub_group_shuffle(_xor)?", "subgroup shuffles", "cl_khr_subgroup_shuffle", _POCL_OR_INTEL),
    (r"sub_group_shuffle_(up|down)", "relative subgroup shuffles", "cl_khr_subgroup_shuffle_relative", _INTEL),
    (r"sub_group_\w*ballot\w*|get_sub_group_\w+_mask", "subgroup ballots", "cl_khr_subgroup_ballot", _POCL_OR_INTEL),
    (r"sub_group_(non_uniform|clustered|rotate|elect)\w*", "extended subgroups", "cl_khr_subgroup_non", "Intel's"),
    (r"work_group_(?!barrier)\w+", "work-group functions", "__opencl_c_work_group_collective", _POCL_OR_INTEL),
    (r"to_(global|local|private)|get_fence", "generic pointers", "__opencl_c_generic_address", _POCL_OR_INTEL),
    (r"dot_(acc_sat|4x8packed)\w*", "integer dot products", "cl_khr_integer_dot_product", _INTEL),
    (r"enqueue_kernel|get_default_queue|queue_t|ndrange_\w+", "device queues", "__opencl_c_device_enqueue", "Intel's"),
    (r"(read|write)_pipe|pipe", "pipes", "__opencl_c_pipes", _INTEL),
    (r"(convert_)?double\d*", "double precision", "cl_khr_fp64", "PoCL"),
]

# How compilers and linkers name a function that they do not have.
_UNDECLARED = re.compile(r"error: .*(?:undeclared identifier|undeclared function|declaration of function) '(\w+)'")
_UNLINKED = re.compile(r"(?:find symbol|extern(?:al)? function|undefined (?:symbol|reference to)):? ['`]?(\w+)", re.I)
_WRONG_TYPE = re.compile(r"no matching function for call to '\w*?(sub_group_(?:broadcast|reduce_\w+|scan_\w+))'")


def has_subgroups(device: DeviceInfo) -> bool:
    """In OpenCL 2.1 and 2.2 they are part of the core, so those drivers need not list them."""
    listed = {"cl_khr_subgroups", "cl_intel_subgroups", "__opencl_c_subgroups"} & set(device.extensions)
    return bool(listed) or device.version.startswith(("OpenCL 2.1", "OpenCL 2.2"))


def missing_feature(names: Sequence[str], device: DeviceInfo) -> str | None:
    """The cause and remedy for the first of these unknown names that belongs to a feature which the device lacks."""
    in_oclgrind = device.platform == OCLGRIND
    lacking = "Oclgrind" if in_oclgrind else "this device"
    for name in names:
        if _SUBGROUP_FUNCTION.fullmatch(name) and not has_subgroups(device):
            remedy = f"Leave out {keyword('sanitize')}." if in_oclgrind else _INSTALL_POCL
            return f"{lacking} has no subgroups, which {name} needs. {remedy}"
        for pattern, feature, extension, driver in _FEATURES:
            if re.fullmatch(pattern, name) and not any(each.startswith(extension) for each in device.extensions):
                return f"{name} needs {feature}, which {lacking} lacks. Use a driver that has that, such as {driver}."
    return None


def feature_in_log(
    log: str, device: DeviceInfo, options: Sequence[str], clang_errors: Sequence[str] = ()
) -> str | None:
    """The same from the driver's own log. A name that Clang does not know either may be misspelt, and is left out."""
    undeclared, unlinked = ([_plain(name) for name in each.findall(log)] for each in (_UNDECLARED, _UNLINKED))
    undeclared = [name for name in undeclared if not any(f"'{name}'" in error for error in clang_errors)]
    if cause := missing_feature(undeclared + unlinked, device):
        return cause
    if name := next(filter(_SUBGROUP_FUNCTION.fullmatch, unlinked), None):
        return f"this driver has subgroups, but not {name} for these types. Use another driver, such as {_INTEL}."
    found = _WRONG_TYPE.search(log)
    if found and has_subgroups(device) and "cl_khr_subgroup_extended_types" not in device.extensions:
        return (
            f"this driver's {found[1]} does not take these arguments. Vectors and integers below 32 bits need "
            f"cl_khr_subgroup_extended_types. Use a driver that has that, such as {_INTEL}."
        )
    # Most drivers compile OpenCL C 1.2 unless they are told otherwise, and may then hide their subgroups.
    name = next(filter(_SUBGROUP_FUNCTION.fullmatch, undeclared), None)
    if name and not re.search(r"-cl-std=CL[23]", " ".join(options)):
        newer = keyword(build_options=f"-cl-std=CL{2 if device.version.startswith('OpenCL 2') else 3}.0")
        return f"this device has subgroups, but {name} is unknown in this version of OpenCL C. Try {newer}."
    return None


def _plain(symbol: str) -> str:
    """A function's name in the source. In a mangled one, such as _Z3expf, the number is the name's length."""
    if mangled := re.match(r"_Z(\d+)(\w+)", symbol):
        symbol = mangled[2][: int(mangled[1])]
    return symbol.removeprefix(POCL_PREFIX)
