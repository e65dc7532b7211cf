"""`jaxmagic.load`: opens a file by what it holds, whatever its name."""

import os
import re
from pathlib import Path

from jaxmagic._src.api.runs import publish
from jaxmagic._src.display.progress import progress
from jaxmagic._src.model import codec
from jaxmagic._src.model.errors import Error
from jaxmagic._src.model.record import Record
from jaxmagic._src.readers import files
from jaxmagic._src.report import Report

_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
# How `save` begins a file. What follows is users' text, which can look like any format's mark.
_SAVED = re.compile(_JSON_OBJECT.pattern + rb'\s*"format"')


def _read_trace(path: Path) -> Record:
    from jaxmagic._src.api.merging import merged
    from jaxmagic._src.readers import xspace

    with progress() as say:
        profiles = xspace.read_path(path, say)
    return profiles[0] if len(profiles) == 1 else merged(profiles)


def read(path: Path) -> Record:
    from jaxmagic._src.api import torch_import
    from jaxmagic._src.readers import xspace
    from jaxmagic._src.readers.torch import chrome

    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        from_torch = torch_import.traces_in(path) and not any(path.rglob("*.xplane.pb"))
        return torch_import.read_file(path) if from_torch else _read_trace(path)
    head = files.read_head(path)
    if head.lstrip()[:14].lower() == b"<!doctype html":
        raise Error(f"{path} is a web page: open it in a browser, or load a report saved as .json")
    saved = _SAVED.match(head)
    if not saved and (
        xspace.is_xspace(head) or xspace.is_jax_json(head) or ".xplane.pb" in path.name
    ):
        return _read_trace(path)
    if saved or (_JSON_OBJECT.match(head) and not chrome.is_chrome_trace(head)):
        document = files.parse_json(files.read_bytes(path), str(path))
        if codec.is_report(document):
            try:
                return codec.from_dict(document)
            except Error as error:
                raise Error(f"{path}: {error}") from None
    return torch_import.read_file(path)


def load(path: str | os.PathLike[str]) -> Report:
    """Open a saved report, a JAX or torch trace, a TensorBoard log directory or a torch table.

    It needs neither JAX nor torch. A log directory with a file per host gives one profile.

    Example:
        report = jaxmagic.load("logs/run1")
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"load takes a path, not a {type(path).__name__}")
    return publish(read(Path(path).expanduser()))
