"""The kinds of panel that the dashboards use, and their layout. Queries are given by legend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | table.Panel | timeseries.Panel

GRID_COLUMNS = 24
_SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    unit: str = "short"


def graph(
    title: str, about: str, unit: str, queries: Mapping[str, str], *, stacked: bool = False
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI)
    stacking = style.StackingMode.NORMAL if stacked else style.StackingMode.NONE
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(_SOURCE)
        .height(8)
        .unit(unit)
        .min(0)
        .show_points(style.VisibilityMode.AUTO)
        .fill_opacity(50 if stacked else 5)
        .stacking(common.StackingConfig().mode(stacking))
        .legend(legend.display_mode(style.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(style.SortOrder.DESCENDING))
    )
    for letter, (name, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(letter, query).legend_format(name).range())
    return panel


def figure(title: str, about: str, unit: str, query: str, red_from: float = 0) -> stat.Panel:
    steps = [model.Threshold(color="text")]
    if red_from:
        steps.append(model.Threshold(value=red_from, color="red"))
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(_SOURCE)
        .height(4)
        .unit(unit)
        .graph_mode(style.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(_query("A", query).instant())
    )


def table_panel(title: str, about: str, *columns: Column, height: int = 8) -> table.Panel:
    """A row for each set of labels, with a column for each label and each query."""
    panel = table.Panel().title(title).description(about).datasource(_SOURCE).height(height)
    panel.show_header(True)
    for letter, column in zip(ascii_uppercase, columns, strict=False):
        panel.with_target(_query(letter, column.query).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(
            f"Value #{letter}" if len(columns) > 1 else "Value",  # as Grafana names them
            [
                model.DynamicConfigValue("displayName", column.title),
                model.DynamicConfigValue("unit", column.unit),
            ],
        )
    return panel.transformations(
        [
            model.DataTransformerConfig("merge", options={}),
            model.DataTransformerConfig("organize", options={"excludeByName": {"Time": True}}),
        ]
    )


def label_variable(label: str, series: str) -> dashboard.QueryVariable:
    """A variable over the values that `label` has in `series`."""
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def build_dashboard(
    uid: str,
    title: str,
    variables: Sequence[dashboard.QueryVariable],
    sections: Mapping[str, Sequence[Sequence[Panel]]],
) -> model.Dashboard:
    """Each section is a list of lines, and the panels of a line share its width."""
    others = dashboard.DashboardLink("omnipipe").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["omnipipe"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["omnipipe"]).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for variable in variables:
        built.with_variable(variable)
    ids = count(1)
    for section, lines in sections.items():
        built.with_row(dashboard.Row(section).id(next(ids)))
        for line in lines:
            for panel in line:
                built.with_panel(panel.id(next(ids)).span(GRID_COLUMNS // len(line)))
    return built.build()


def _query(letter: str, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(letter).expr(query)
