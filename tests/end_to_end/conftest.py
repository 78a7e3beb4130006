import pytest

from harness.service import Service

AGENT = "tests.end_to_end.refund_agent:app"


class RefundService(Service):
    def __init__(self, processes, **config):
        super().__init__(processes, **config)
        self.ledger_path = processes.folder / "ledger"
        self.ledger_path.touch()
        self.env["LEDGER"] = str(self.ledger_path)
        self.sent = 0

    def chat(self, headers=None, **body):
        self.sent += 1
        response = self.client.post(
            "/chat", json={"order": f"A-{self.sent}"} | body, headers=headers
        )
        return response.raise_for_status()

    def settled(self):
        return self.settle(self.sent)

    def real_writes(self):
        return self.ledger_path.read_text().splitlines()

    def restart_agent(self, side, app=AGENT, **env):
        self.agent_processes[side].kill()
        self.agent(side, app, env).wait_for_port(self.ports[side])


@pytest.fixture(scope="module")
def refund_service(module_processes):
    return lambda **config: RefundService(module_processes, **config)
