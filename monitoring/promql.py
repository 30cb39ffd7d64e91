"""The shapes of query that the dashboards share."""

from dataclasses import dataclass

from omnipipe.protocol.metrics import Metric


@dataclass(frozen=True)
class Scope:
    """Queries over the series that `matchers` select. `by` lists the labels to keep."""

    matchers: str = ""

    def where(self, matcher: str) -> "Scope":
        return Scope(f"{self.matchers}, {matcher}" if self.matchers else matcher)

    def series(self, metric: Metric | str, suffix: str = "") -> str:
        name = metric if isinstance(metric, str) else metric.name
        return name + suffix + (f"{{{self.matchers}}}" if self.matchers else "")

    def total(self, metric: Metric | str, by: str = "") -> str:
        return _over("sum", by, self.series(metric))

    def greatest(self, metric: Metric | str, by: str = "") -> str:
        """For the operator's gauges, which two pods may export during a change of leader."""
        return _over("max", by, self.series(metric))

    def rate(self, metric: Metric | str, by: str = "", suffix: str = "") -> str:
        return _over("sum", by, f"rate({self.series(metric, suffix)}[$__rate_interval])")

    def share(self, metric: Metric, matcher: str, by: str = "") -> str:
        return f"{self.where(matcher).rate(metric, by)} / {self.rate(metric, by)}"

    def quantile(self, rank: float, metric: Metric | str, by: str = "") -> str:
        buckets = self.rate(metric, f"le, {by}" if by else "le", "_bucket")
        return f"histogram_quantile({rank}, {buckets})"

    def percentiles(self, metric: Metric | str) -> dict[str, str]:
        return {f"p{rank}": self.quantile(rank / 100, metric) for rank in (50, 95, 99)}


def _over(operator: str, by: str, series: str) -> str:
    return f"{operator} by ({by}) ({series})" if by else f"{operator}({series})"
