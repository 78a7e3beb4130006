import json
import textwrap

import yaml

from shadow_core.cases.format import Case
from shadow_core.config.load import parse_yaml


def case_from(text):
    return parse_yaml(textwrap.dedent(text), "case.yaml", Case, expand=False)


def refund_case(path, way=None, amount=40, expect=None, route="/chat", **keys):
    """Writes a case for tests/shadowlane/cases/shop.py."""
    request = {
        "path": route,
        "json": {"message": "Refund A-1"} | ({"way": way} if way else {}),
        "tape": [{"tool": "get_order", "arguments": {"order_id": "A-1"}, "result": {"total": 40}}],
        "expect": {"effects": [{"tool": "refund", "including": {"amount": amount}}]}
        | (expect or {}),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump({"requests": [request]} | keys))
    return path


def shop_environment(folder):
    (folder / "orders.json").write_text(json.dumps({"A-1": {"total": 40}}))
    (folder / "writes").touch()
    return {
        "SHOP_SERVED": "1",
        "SHOP_ORDERS": str(folder / "orders.json"),
        "SHOP_WRITES": str(folder / "writes"),
    }
