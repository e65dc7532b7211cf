"""Everything that the rules may read about one run of a statement."""

from dataclasses import dataclass

from jaxmagic._src.advice.source import Sources
from jaxmagic._src.model.compiles import Compile
from jaxmagic._src.model.profile import Profile
from jaxmagic._src.model.summary import Change, ProgramSummary


@dataclass(frozen=True, kw_only=True)
class Evidence:
    code: Sources
    programs: tuple[ProgramSummary, ...] = ()
    profile: Profile | None = None
    warm_ns: int | None = None
    compiles: tuple[Compile, ...] = ()
    changes: tuple[Change, ...] = ()
    results_differ: bool | None = None
