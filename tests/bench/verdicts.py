"""Whether what was measured meets the targets."""

from dataclasses import dataclass

from cases import Case, Figure
from sections import Table
from steps import Schedule
from targets import TARGETS, Against, Kind, Target


@dataclass
class Verdict:
    target: str
    reached: float | None  # in the target's terms; None if a figure is missing
    met: bool | None


class Judge:
    def __init__(self, table: Table, schedule: Schedule) -> None:
        self.table = table
        self.schedule = schedule

    def own(self, case: Case) -> Figure | None:
        subject = self.table.contenders[0]
        return self.schedule.outcome(subject, case).best() if subject.takes(case) else None

    def time_of(self, against: Against, case: Case) -> float | None:
        """A reference's time is scaled to the case's work."""
        if not against.contenders:
            reference = self.table.references[case]
            figure = self.own(reference)
            scale = self.table.work(case) / max(self.table.work(reference), 1)
            return figure.time_us * scale if figure else None
        figures = [
            self.schedule.outcome(contender, case).best()
            for contender in self.table.contenders
            if contender.is_peer and isinstance(contender, against.contenders)
            if contender.takes(case)
        ]
        return min((figure.time_us for figure in figures if figure), default=None)

    def reached(self, kind: Kind, against: Against | None, case: Case) -> float | None:
        own = self.own(case)
        if not own:
            return None
        if not against:
            return {
                Kind.MICROSECONDS: own.time_us,
                Kind.PER_SECOND: 1e6 / own.time_us,
                Kind.ALLOCATIONS: own.allocations,
            }[kind]
        other = self.time_of(against, case)
        if not other:
            return None
        return {
            Kind.TIMES_FASTER: other / own.time_us,
            Kind.TIMES_SLOWER: own.time_us / other,
            Kind.MICROSECONDS_OVER: own.time_us - other,
            Kind.PERCENT_OF_RATE: 100 * other / own.time_us,
        }[kind]

    def verdict(self, target: Target, case: Case) -> Verdict:
        wording, more_is_better = target.kind.value
        text = wording.format(bound=target.bound, peer=target.against and target.against.name)
        reached = self.reached(target.kind, target.against, case)
        if reached is None:
            return Verdict(text, None, None)
        met = reached >= target.bound if more_is_better else reached <= target.bound
        return Verdict(text, reached, met)

    def verdicts(self, case: Case) -> list[Verdict]:
        targets = TARGETS.get(self.table.section, [])
        return [self.verdict(target, case) for target in targets if target.applies_to(case)]
