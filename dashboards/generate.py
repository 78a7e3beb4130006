"""Writes the dashboards' JSON: python -m dashboards.generate"""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import _health, _promotion, _tools
from dashboards._panels import board

FOLDER = Path(__file__).parent


def documents() -> dict[Path, str]:
    encoder = JSONEncoder(sort_keys=True, indent=2, ensure_ascii=False)
    modules = {"promotion": _promotion, "tools": _tools, "health": _health}
    boards = {name: board(name, each.TITLE, each.rows()) for name, each in modules.items()}
    return {
        FOLDER / f"{name}.json": encoder.encode(each.build()) + "\n"
        for name, each in boards.items()
    }


if __name__ == "__main__":
    for path, text in documents().items():
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path}")
