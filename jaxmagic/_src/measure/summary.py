"""Watches the programs that a statement runs, and says afterwards what is worth changing."""

from typing import Any

from jaxmagic._src.model.profile import Profile
from jaxmagic._src.model.record import Finding


class ProgramWatch:
    def see(self, call: Any) -> None:
        """Note a program's first run. Call it inside the interception, on the user's stack."""

    def findings(
        self, profile: Profile | None = None, *, warm_ns: int | None = None
    ) -> tuple[Finding, ...]:
        return ()


def stale_globals(call: Any) -> tuple[Finding, ...]:
    return ()
