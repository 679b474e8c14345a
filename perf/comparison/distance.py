"""How far apart two ranks' cores were.

A hypervisor moves virtual CPUs at any time, between cores that share a cache and cores that do not. That
changes every library's time up to threefold, so only samples from the same distance can be compared. The
time of one hop between the ranks, taken before and after each sample, tells the distance.
"""

import math
from dataclasses import dataclass
from statistics import median, quantiles

Hops = tuple[float, float]  # microseconds, before and after a sample
LEAST_CONTRAST = 2.0  # between the hops of two distances


@dataclass(frozen=True)
class Distance:
    name: str = ""  # empty if there was only one
    hop: float = 0
    least_hop: float = 0
    most_hop: float = math.inf

    def holds(self, hops: Hops) -> bool:
        return all(self.least_hop <= hop < self.most_hop for hop in hops)


def find_distances(samples: list[Hops]) -> list[Distance]:
    hops = [hop for pair in samples for hop in pair]
    if not hops:
        return [Distance()]
    low, *_, high = quantiles(hops, n=10, method="inclusive")
    if high < LEAST_CONTRAST * low:
        return [Distance("", median(hops), low / math.sqrt(LEAST_CONTRAST), high * math.sqrt(LEAST_CONTRAST))]
    border = math.sqrt(low * high)
    return [
        Distance("near", median(hop for hop in hops if hop < border), most_hop=border),
        Distance("far", median(hop for hop in hops if hop >= border), least_hop=border),
    ]


def had_advantage(hops: Hops, other: Hops) -> bool:
    return min(hops) * math.sqrt(LEAST_CONTRAST) < max(other)
