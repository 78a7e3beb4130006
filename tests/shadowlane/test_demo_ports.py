from harness.processes import free_port
from shadowlane._demo._stage import DemoProcesses


def test_the_demo_takes_the_port_that_it_is_given(tmp_path):
    port = free_port()
    assert DemoProcesses(tmp_path, None, "model", port).url("gateway") == f"http://127.0.0.1:{port}"
