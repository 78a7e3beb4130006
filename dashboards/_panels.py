"""The few kinds of panel that the dashboards are made of. Queries are given by their legend."""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat as stats,
    table as tables,
    timeseries,
)
from grafana_foundation_sdk.models import common as styles, dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards._queries import series

Queries = Mapping[str, str]
Steps = Sequence[tuple[float | None, str]]  # from each value up, a colour

SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
ALL_OR_RED: Steps = ((None, "red"), (1, "green"))
_TAG = "shadowlane"
# Not red and green, which say how things stand.
_SIDE_COLOURS = {"primary": "blue", "candidate": "orange", "control": "purple"}


def _panel(
    panel: Any, title: str, about: str, queries: Queries, unit: str, width: int, instant: bool
) -> Any:
    panel.title(title).description(about).datasource(SOURCE).unit(unit).span(width)
    for letter, (legend, expr) in zip("ABCDEFGH", queries.items(), strict=False):
        query = prometheus.Dataquery().datasource(SOURCE).ref_id(letter).expr(expr)
        query = query.instant() if instant else query.range()
        is_table = isinstance(panel, tables.Panel)
        panel.with_target(
            query.format(PromQueryFormat.TABLE) if is_table else query.legend_format(legend)
        )
    return panel


def _coloured(panel: Any, steps: Steps) -> Any:
    thresholds = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE)
    return panel.thresholds(thresholds.steps([model.Threshold(*step) for step in steps]))


def _words(words: Mapping[Any, tuple[str, str]]) -> list[model.ValueMapping]:
    options = {str(value): model.ValueMappingResult(*said) for value, said in words.items()}
    return [model.ValueMap(options)]


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"]).values(False)


def stat(
    title: str,
    about: str,
    expr: str,
    unit: str = "short",
    *,
    steps: Steps = ((None, "text"),),
    words: Mapping[int, tuple[str, str]] | None = None,
    label: str = "",
    width: int = 4,
) -> Any:
    """One figure, or with `words` its text and colour, or with `label` a label's value."""
    panel = _panel(stats.Panel(), title, about, {label or title: expr}, unit, width, True)
    panel.height(4).reduce_options(_latest()).graph_mode(styles.BigValueGraphMode.NONE)
    panel.text_mode(styles.BigValueTextMode.NAME if label else styles.BigValueTextMode.VALUE)
    if words:
        panel.mappings(_words(words)).color_mode(styles.BigValueColorMode.BACKGROUND)
    return _coloured(panel, steps).no_value("–")


def graph(
    title: str,
    about: str,
    queries: Queries,
    unit: str = "short",
    *,
    width: int = 8,
    stacked: bool = False,
    events: bool = False,
    by_side: bool = False,
) -> Any:
    panel = _panel(timeseries.Panel(), title, about, queries, unit, width, False)
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    panel.height(8).axis_soft_min(0).legend(legend.display_mode(styles.LegendDisplayMode.LIST))
    panel.tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
    if stacked or events:
        panel.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
        panel.fill_opacity(80 if events else 30)
    if events:
        panel.draw_style(styles.GraphDrawStyle.BARS).interval("1m").decimals(0).no_value("None")
    for side, colour in _SIDE_COLOURS.items() if by_side else ():
        fixed = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.override_by_regexp(f"/^{side}\\b.*/", [fixed])
    return panel


def bars(
    title: str,
    about: str,
    queries: Queries,
    unit: str = "short",
    *,
    width: int = 8,
    steps: Steps = ((None, "blue"),),
) -> Any:
    panel = _panel(bargauge.Panel(), title, about, queries, unit, width, True)
    panel.height(8).min(0).reduce_options(_latest()).orientation(styles.VizOrientation.HORIZONTAL)
    panel.display_mode(styles.BarGaugeDisplayMode.BASIC)
    return _coloured(panel.max(1) if unit == "percentunit" else panel, steps)


def table(title: str, about: str, columns: Queries, sort_by: str, *, width: int = 12) -> Any:
    """A row for each set of labels. A column without a name only brings its labels."""
    panel = _panel(tables.Panel(), title, about, columns, "short", width, True).height(10)
    names = {f"Value #{letter}": name for letter, name in zip("ABCDEFGH", columns, strict=False)}
    hidden = {"Time": True} | {field: True for field, name in names.items() if not name}
    tidy = {"excludeByName": hidden, "renameByName": {k: v for k, v in names.items() if v}}
    panel.with_transformation(model.DataTransformerConfig("merge", options={}))
    panel.with_transformation(model.DataTransformerConfig("organize", options=tidy))
    verdicts = {"pass": "green", "wait": "yellow", "fail": "red"}
    colouring = [
        model.DynamicConfigValue("mappings", _words({k: (k, v) for k, v in verdicts.items()})),
        model.DynamicConfigValue("custom.cellOptions", {"type": "color-text"}),
    ]
    if "" in columns:
        panel.override_by_name("verdict", colouring)
    order = common.TableSortByFieldState().display_name(sort_by).desc(sort_by != "check")
    return _coloured(panel, ((None, "text"),)).sort_by([order])


def board(name: str, title: str, rows: Mapping[str, Sequence[Any]]) -> dashboard.Dashboard:
    def labels(variable: str, label: str, query: str) -> dashboard.QueryVariable:
        built = dashboard.QueryVariable(variable).label(label).datasource(SOURCE).query(query)
        built.sort(model.VariableSort.ALPHABETICAL_ASC)
        return built.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)

    # From gateways too, so that an agent can be chosen while its hubs are down.
    agents = 'label_values({__name__=~"shadowlane_(gateway_)?redis_up"}, agent)'
    version = labels("version", "Candidate", f"label_values({series('verdict')}, candidate)")
    others = dashboard.DashboardLink("Shadowlane").type(model.DashboardLinkType.DASHBOARDS)
    # The SDK's default hides the links in a menu.
    others.build().placement = None  # type: ignore[assignment]
    built = (
        dashboard.Dashboard(f"Shadowlane / {title}")
        .uid(f"shadowlane-{name}")
        .tags([_TAG])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags([_TAG]).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(labels("agent", "Agent", agents))
        .with_variable(
            version.multi(True)
            .include_all(True)
            .all_value(".*")
            .current(model.VariableOption(True, "All", "$__all"))
        )
    )
    count = 0
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(count := count + 1))
        for panel in panels:
            built.with_panel(panel.id(count := count + 1))
    return built
