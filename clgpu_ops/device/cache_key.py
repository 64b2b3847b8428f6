"""The key of a program in the cache: everything that changes what a build makes."""

import os
import re
from collections.abc import Iterable, Mapping

from clgpu_ops.device.base import DeviceInfo, Program

# How the environment variables that may change a build begin. One too many costs only a rebuild.
_PREFIXES = (
    *("PYOPENCL_BUILD_OPTIONS", "POCL_"),
    *("CUDA_FORCE_", "CUDA_DISABLE_", "NVIDIA_TF32_"),  # NVIDIA
    *("CL_CONFIG_", "VOLCANO_", "IGC_", "NEO", "Inject", "OverrideDefaultFP64"),  # Intel
    *("AMD_OCL_", "AMD_COMGR_", "HSA_OVERRIDE_", "HSA_XNACK", "GPU_ENABLE_W", "GPU_MAX_WORKGROUP_"),  # AMD
    *("CLOVER_", "RUSTICL_", "AMD_DEBUG", "NIR_", "GALLIVM_", "LP_NATIVE_"),  # Mesa
    *("MALI_", "CLVK_"),  # Arm, and clvk on Vulkan
    *("OCLGRIND_BUILD_OPTIONS", "OCLGRIND_DISABLE_PCH", "OCLGRIND_PCH_DIR", "OCLGRIND_INTERACTIVE"),
    *("CPATH", "C_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS"),  # Clang, on which most drivers are built
)
# Those among them that only say where files go, what is logged or how many threads run. They may differ in every run.
_HARMLESS = re.compile(r"CACHE|DUMP|Dump|TRACING|_LOGS?(_|$)|TEMP|THREAD|CU_COUNT|AFFINITY|^POCL_DEBUG|^NEOVIM")
_FORCED_HEADER = re.compile(r"(?<![\w/])--?(include|imacros)")
_INCLUDE = re.compile(rb"^[ \t]*#[ \t]*include", re.M)


def _settings(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted(
        each for each in environment.items() if each[0].startswith(_PREFIXES) and not _HARMLESS.search(each[0])
    )


# Every setting that this process has had. A driver may read a variable once, and obey it after it is unset.
_settings_so_far = dict.fromkeys(_settings(os.environ))


def cache_key(info: DeviceInfo, program: Program) -> bytes | None:
    """None if the compiler would read other files, since no key could tell when those change."""
    from clgpu_ops.device.driver import cl

    settings = _settings(os.environ)
    _settings_so_far.update(dict.fromkeys(settings))
    # pyopencl adds options of its own.
    facts = info.identity, cl.VERSION_TEXT, program.options, settings, list(_settings_so_far)
    return _key(facts, _settings_so_far, program)


def remote_cache_key(info: DeviceInfo, environment: Mapping[str, str], program: Program) -> bytes | None:
    """The same for an agent with that environment. No other machine is given a binary that this one made."""
    settings = _settings(environment)
    return _key((info.remote, info.identity, program.options, settings), settings, program)


def _key(facts: object, settings: Iterable[tuple[str, str]], program: Program) -> bytes | None:
    options = " ".join([*program.options, *(value for _, value in settings)])
    if _INCLUDE.search(program.code) or _FORCED_HEADER.search(options):
        return None
    return repr(facts).encode() + program.code
