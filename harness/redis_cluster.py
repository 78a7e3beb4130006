"""A Redis cluster of several processes on loopback."""

import redis
from redis.crc import key_slot

from harness.processes import free_port, wait_for

SLOTS = 16384


class RedisCluster:
    def __init__(self, processes, binary, shards=3):
        self.processes, self.binary = processes, binary
        self.nodes, self.bus_ports = {}, {}
        self.masters = [self._start() for _ in range(shards)]
        for index, port in enumerate(self.masters):
            first, last = index * SLOTS // shards, (index + 1) * SLOTS // shards - 1
            self.ask(port, "CLUSTER", "ADDSLOTSRANGE", first, last)
            self.ask(port, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for port in self.masters[1:]:
            self._meet(port)
        for port in self.masters:
            wait_for(lambda port=port: b"cluster_state:ok" in self.ask(port, "CLUSTER", "INFO"))

    def ask(self, port, *words):
        with redis.Redis(port=port, protocol=2) as client:
            client.response_callbacks.clear()
            return client.execute_command(*words)

    def owner(self, name):
        slot = key_slot(name.encode())
        alive = next(port for port, node in self.nodes.items() if node.popen.poll() is None)
        slots = self.ask(alive, "CLUSTER", "SLOTS")
        return next(master[1] for first, last, master, *_ in slots if first <= slot <= last)

    def other_than(self, port):
        return next(each for each in self.masters if each != port)

    def add_replica(self, master):
        port, master_id = self._start(), self._id(master)
        self._meet(port)
        for each in self.nodes:  # every master has a vote on its promotion
            wait_for(lambda each=each: self._id(each) in self.ask(port, "CLUSTER", "NODES"))
        self.ask(port, "CLUSTER", "REPLICATE", master_id)
        wait_for(lambda: b"master_link_status:up" in self.ask(port, "INFO", "replication"))
        for each in self.masters:
            wait_for(lambda each=each: self.ask(each, "CLUSTER", "REPLICAS", master_id))
        return port

    def move_slot(self, name, halfway=lambda: None):
        """As `redis-cli --cluster reshard` does it, with a pause when half the keys have moved."""
        slot, source = key_slot(name.encode()), self.owner(name)
        target = self.other_than(source)
        self.ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self._id(source))
        self.ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self._id(target))

        def keys():
            return self.ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 10**6)

        self.ask(source, "MIGRATE", "127.0.0.1", target, "", 0, 9000, "KEYS", *keys()[::2])
        halfway()
        while left := keys():
            self.ask(source, "MIGRATE", "127.0.0.1", target, "", 0, 9000, "KEYS", *left)
        for port in (target, *(each for each in self.masters if each != target)):
            self.ask(port, "CLUSTER", "SETSLOT", slot, "NODE", self._id(target))

    def _start(self):
        port = free_port()
        self.bus_ports[port] = free_port()
        self.nodes[port] = self.processes.start(
            *(self.binary, "--port", port, "--bind", "127.0.0.1", "--save", ""),
            *("--cluster-enabled", "yes", "--cluster-port", self.bus_ports[port]),
            *("--cluster-config-file", f"{port}.conf", "--cluster-node-timeout", 3000),
            *("--dbfilename", f"{port}.rdb", "--repl-diskless-sync-delay", 0),
        ).wait_for_port(port)
        return port

    def _id(self, port):
        return self.ask(port, "CLUSTER", "MYID")

    def _meet(self, port):
        self.ask(self.masters[0], "CLUSTER", "MEET", "127.0.0.1", port, self.bus_ports[port])
