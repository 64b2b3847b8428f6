"""Opens a --reference, and keeps the files that it reads from being written over."""

import os
from glob import escape, glob

from clgpu_ops.cli.files import MODULE, REFERENCE
from clgpu_ops.cli.kernel_line import operator_files
from clgpu_ops.cli.session import Session
from clgpu_ops.kernels.operator_call import OperatorCall, names_an_operator
from clgpu_ops.kernels.references.function import UserFunction
from clgpu_ops.kernels.references.operator import parse_reference
from clgpu_ops.tensors.sources import parse_source

_READ_BY_REFERENCE = "a file that the reference reads"


def protect_reference(session: Session, text: str | None) -> None:
    """Lists the files that can be known without running any code."""
    if text is None:
        return
    if names_an_operator(text):
        session.files.reads(_READ_BY_REFERENCE, *map(parse_source, operator_files(parse_reference(text))))
    elif script := text.rpartition(":")[0]:
        session.files.reads(REFERENCE, script)
        session.files.reads(MODULE, *glob(os.path.join(escape(os.path.dirname(script)), "*.py")))


def open_reference(session: Session, text: str | None) -> UserFunction | OperatorCall | None:
    if text is None:
        return None
    reference = parse_reference(text) if names_an_operator(text) else UserFunction(text)
    protect_imports(session, reference)
    return reference


def protect_imports(session: Session, reference: object) -> None:
    """Lists the files that a function has imported or opened so far."""
    if isinstance(reference, UserFunction):
        session.files.reads(MODULE, *reference.imported_files)
        session.files.reads(_READ_BY_REFERENCE, *reference.opened_files)
