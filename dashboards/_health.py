"""Is Shadowlane itself well? Nothing here depends on the version."""

from typing import Any

from dashboards._panels import ALL_OR_RED, bars, graph, stat
from dashboards._queries import age, gateways, gateways_rate, hub, hub_rate, series

TITLE = "Service health"

_GATEWAYS, _HUBS = series("gateway_redis_up"), series("redis_up")


def _roles() -> list[Any]:
    return [
        stat("Gateways", "Being scraped.", f"count({_GATEWAYS}) or vector(0)", steps=ALL_OR_RED),
        stat("Hubs", "Being scraped.", f"count({_HUBS}) or vector(0)", steps=ALL_OR_RED),
        stat("Workers", "With a recent heartbeat.", hub("workers"), steps=ALL_OR_RED),
        stat(
            "Jobs last ran",
            "Since they last looked for alerts.",
            age("alerts_watched_timestamp_seconds"),
            "s",
            steps=((None, "green"), (360, "red")),
        ),
        stat(
            "Redis",
            "Down if any hub or gateway cannot use it.",
            f"min({_HUBS} or {_GATEWAYS})",
            words={1: ("up", "green"), 0: ("down", "red")},
        ),
        stat(
            "Shadowing",
            "`shadowlane pause` and `resume` switch it.",
            hub("paused"),
            words={0: ("on", "green"), 1: ("paused", "yellow")},
        ),
    ]


def _gateway() -> list[Any]:
    durations = gateways_rate("request_duration_seconds_bucket", by="upstream, le")
    return [
        graph(
            "Requests",
            "By who served them, and the status class.",
            {"{{upstream}} {{code}}": gateways_rate("requests_total", by="upstream, code")},
            "reqps",
            width=6,
            stacked=True,
        ),
        graph(
            "Duration",
            "To the end of the response, so nearly all of it is the agent's own time.",
            {
                f"{{{{upstream}}}} p{rank}": f"histogram_quantile({rank / 100}, {durations})"
                for rank in (50, 95)
            },
            "s",
            width=6,
        ),
        graph(
            "Unanswered requests",
            "Users feel these.",
            {
                "{{upstream}} {{reason}}": gateways_rate(
                    "upstream_failures_total", by="upstream, reason"
                )
            },
            "reqps",
            width=6,
        ),
        graph(
            "In the gateways",
            "The queue grows while Redis is away, and drops what passes mirror.queue_entries.",
            {
                "being served": gateways("in_flight_requests"),
                "waiting for Redis": gateways("queue_entries"),
            },
            width=6,
        ),
    ]


def _pipeline() -> list[Any]:
    return [
        graph(
            "Where requests went",
            "Compared, or skipped for a reason.",
            {
                "compared": hub_rate("requests_compared_total"),
                "{{reason}}": f"{hub_rate('requests_skipped_total', by='reason')} > 0",
            },
            "reqps",
            stacked=True,
        ),
        graph("Pending", "Waiting or being replayed.", {"requests": hub("requests_pending")}),
        graph(
            "Oldest pending request",
            "If it keeps rising, add workers or lower mirror.sample.",
            {"age": hub("oldest_pending_seconds")},
            "s",
        ),
        graph(
            "Agents",
            "1 while the workers' handshake succeeds.",
            {"{{side}}": hub("agent_up", by="side")},
            by_side=True,
        ),
        graph(
            "Tokens spent on replays today",
            "Against worker.tokens_per_day, if it is set. The day is UTC's.",
            {"spent": hub("budget_spent_tokens"), "budget": hub("budget_tokens")},
        ),
        graph(
            "Limits hit",
            "Each is named after its config key.",
            {"{{limit}}": hub_rate("limits_hit_total", by="limit")},
            "ops",
        ),
    ]


def _capture() -> list[Any]:
    lost = 'reason=~"queue_full|too_many_open|mirror_error"'
    return [
        graph(
            "Mirroring",
            "Whether a primary sends its own captures, and the requests that it or a gateway lost.",
            {
                "the primary mirrors": hub("primary_mirroring"),
                "{{reason}} a second": hub_rate("requests_skipped_total", lost, by="reason"),
            },
        ),
        graph(
            "Captures archived",
            "Backtests never see those that were missed or evicted.",
            {
                "written": hub_rate("archive_written_total"),
                "missed: {{reason}}": hub_rate("archive_missed_total", by="reason"),
                "evicted": hub_rate("archive_evicted_total"),
            },
            "ops",
        ),
        graph(
            "Archive's size", "Against archive.max_bytes.", {"size": hub("archive_bytes")}, "bytes"
        ),
        graph(
            "Archive's queue",
            "It grows while writes fail. The console's Backtests page gives the cause.",
            {"waiting": hub("archive_waiting"), "failing": hub("archive_failing")},
            width=12,
        ),
        graph(
            "Log lines dropped",
            "A role drops lines rather than wait for whatever reads its log.",
            {
                "gateways": gateways_rate("log_lines_dropped_total"),
                "the worst hub": hub_rate("hub_log_lines_dropped_total"),
            },
            "ops",
            width=12,
        ),
    ]


def _safety() -> list[Any]:
    return [
        graph(
            "Behind the wall",
            "1 for a shadow agent that the kernel holds back.",
            {"{{side}}": hub("wall_up", by="side")},
            width=6,
            by_side=True,
        ),
        graph(
            "Refused by the wall",
            "Since the launcher started. A refused connection holds a pass back.",
            {"{{side}} {{kind}}": hub("wall_refusals", by="side, kind")},
            width=6,
        ),
        graph(
            "Connections without a guard",
            "`shadowlane doctor` names them.",
            {"{{side}}": hub("unguarded_connections", by="side")},
            width=6,
            by_side=True,
        ),
        graph(
            "Uncovered tools",
            "While there is one, nothing is replayed.",
            {"tools": hub("uncovered_tools")},
            width=6,
        ),
    ]


def _alerts() -> list[Any]:
    return [
        graph(
            "Alerts firing",
            "`shadowlane alerts list` names them.",
            {"{{kind}}": f"{hub('alerts_firing', by='kind')} > 0"},
            width=12,
            stacked=True,
        ).no_value("None"),
        bars(
            "Deliveries",
            "Attempts so far. `shadowlane alerts list` gives each failure's cause.",
            {"{{receiver}} {{outcome}}": hub("alert_deliveries_total", by="receiver, outcome")},
            width=12,
        ),
    ]


def rows() -> dict[str, list[Any]]:
    return {
        "Roles": _roles(),
        "Gateway": _gateway(),
        "Pipeline": _pipeline(),
        "Safety": _safety(),
        "Mirroring, the archive and logs": _capture(),
        "Alerts": _alerts(),
    }
