"""What a comparison finds: tables of samples, and the targets that they meet or miss."""

import statistics
from dataclasses import dataclass, field

from .contenders import Family
from .distance import Distance


@dataclass
class Cell:
    samples: list[float]
    variant: str = "default"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the range of the middle half of the samples, as a share of the median."""
        if len(self.samples) < 2 or self.median == 0:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / 2 / self.median


@dataclass
class Series:
    label: str
    family: Family
    cells: dict[int, Cell]  # by message size


@dataclass
class Table:
    name: str
    title: str
    unit: str
    sizes: list[int]
    series: list[Series] = field(default_factory=list)
    distance: str = ""  # between the cores, if the run saw two
    is_complete: bool = True  # every setting of every contender has a sample at every size

    def at(self, distance: Distance) -> "Table":
        """An empty table like this one."""
        if not distance.name:
            return Table(self.name, self.title, self.unit, self.sizes)
        title = f"{self.title}, {distance.name} cores ({distance.hop * 1e3:.0f} ns a hop)"
        return Table(f"{self.name}_{distance.name}", title, self.unit, self.sizes, distance=distance.name)

    def best(self, *families: Family) -> dict[int, float]:
        """For each size, the lowest median within these families. Empty if none was measured."""
        lowest: dict[int, float] = {}
        for series in self.series:
            for size, cell in series.cells.items():
                if series.family in families:
                    lowest[size] = min(cell.median, lowest.get(size, cell.median))
        return lowest

    def ratios(self, above: tuple[Family, ...], below: Family = Family.OURS) -> dict[int, float]:
        divisors = self.best(below)
        return {size: value / divisors[size] for size, value in self.best(*above).items() if size in divisors}


@dataclass
class Target:
    measure: str
    value: float
    bound: float
    is_upper_bound: bool = False
    unit: str = "x"
    is_complete: bool = True

    @property
    def is_met(self) -> bool:
        is_within = self.value <= self.bound if self.is_upper_bound else self.value >= self.bound
        return is_within and self.is_complete


def size_name(size: int) -> str:
    value = float(size)
    for unit in ("B", "KiB", "MiB"):
        if value < 1024:
            return f"{value:.4g} {unit}"
        value /= 1024
    return f"{value:.4g} GiB"
