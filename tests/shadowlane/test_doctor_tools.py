from shadowlane._doctor._results import Results
from shadowlane._doctor._tools import check_tools
from shadowlane.config import Config


def test_a_tool_with_sql_is_not_called_a_plain_write():
    tools = {"refund": "write", "run_sql": {"sql": "query"}}
    config = {"name": "a", "primary": {"url": "http://127.0.0.1:1"}, "tools": tools}
    check_tools(Config.model_validate(config), {}, out := Results())
    assert [kind for _, kind, _ in out.tools] == ["write", "read or write, by the SQL in `query`"]
