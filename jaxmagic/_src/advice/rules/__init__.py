"""One module for each kind of fault. A rule reads the evidence and yields findings."""

from collections.abc import Callable, Iterable

from jaxmagic._src.advice.evidence import Evidence
from jaxmagic._src.model.guard import optional
from jaxmagic._src.model.record import Finding

_RULES: dict[str, Callable[[Evidence], Iterable[Finding]]] = {}


def findings(evidence: Evidence) -> list[Finding]:
    found: list[Finding] = []
    for question, rule in _RULES.items():
        with optional(question, found):
            found += rule(evidence)
    return found
