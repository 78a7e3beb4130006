"""Real databases, brokers and an S3 server on loopback. Each is a context manager."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.processes import ROOT, Processes, find_program, free_port, wait_for

HOST = "127.0.0.1"
# These servers refuse to run as root.
_UNPRIVILEGED = (
    ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.getuid() == 0 else []
)


class ServerMissing(Exception):
    """The server is not installed. `.ci/install-tools` installs it."""


def _program(name):
    folders = [
        ROOT / ".tools/servers/bin",
        Path("/usr/lib/rabbitmq/bin"),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    if found := find_program(name, first_in=folders):
        return found
    raise ServerMissing(f"{name} is not installed: run .ci/install-tools")


@contextlib.contextmanager
def _processes():
    """Not in pytest's folder, which an unprivileged server may not enter."""
    with tempfile.TemporaryDirectory(prefix="server-", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o777)
        with Processes(folder) as processes:
            yield processes


def _succeeds(*command):
    return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0


@dataclass
class S3Server:
    url: str
    key: str = "test-key"
    secret: str = "test-secret"

    @property
    def environment(self):
        """Points an AWS SDK here, and keeps it from looking for credentials anywhere else."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self):
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            region_name="us-east-1",
        )


@contextlib.contextmanager
def s3_server(*buckets):
    """SeaweedFS, with these buckets made."""
    with _processes() as processes:
        folder, port = processes.folder, free_port()
        server = S3Server(f"http://{HOST}:{port}")
        credentials = [{"accessKey": server.key, "secretKey": server.secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "filer.localSocket": folder / "filer.sock",
            "s3.localSocket": folder / "s3.sock",
            "s3.config": folder / "s3.json",
            "s3.port": port,
            "s3.port.grpc": free_port(),
            "s3.port.iceberg": 0,
        }
        for part in ("master", "volume", "filer"):
            options |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        flags = (f"-{name}={value}" for name, value in options.items())
        processes.start(_program("weed"), "server", "-s3", *flags).wait_for_port(port)
        client = server.client()
        for bucket in buckets:
            client.create_bucket(Bucket=bucket)
        yield server


@contextlib.contextmanager
def postgres():
    """The port of a PostgreSQL that trusts every role. Its superuser is `postgres`."""
    with _processes() as processes:
        data, port = processes.folder / "data", free_port()
        make = [_program("initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run([*_UNPRIVILEGED, *make], check=True, capture_output=True, cwd="/")
        options = ("-D", data, "-p", port, "-h", HOST, "-k", processes.folder, "-F")
        server = processes.start(*_UNPRIVILEGED, _program("postgres"), *options)
        server.wait_for_port(port)
        wait_for(lambda: _succeeds(_program("pg_isready"), "-h", HOST, "-p", port))
        try:
            yield port
        finally:
            server.signal(signal.SIGQUIT)  # its backends are in no process group of ours
            server.popen.wait(60)


@contextlib.contextmanager
def pgbouncer(postgres_port):
    """The port of a pooler in transaction mode, whose clients all share one server connection."""
    with _processes() as processes:
        port, config = free_port(), processes.folder / "pgbouncer.ini"
        config.write_text(
            f"[databases]\n* = host={HOST} port={postgres_port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        processes.start(*_UNPRIVILEGED, _program("pgbouncer"), config).wait_for_port(port)
        yield port


@contextlib.contextmanager
def mariadb():
    """The port of a MariaDB whose `root` has no password."""
    with _processes() as processes:
        folder, port = processes.folder, free_port()
        common = ("--no-defaults", f"--datadir={folder / 'data'}", "--innodb-log-file-size=8M")
        make = [_program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal"]
        subprocess.run([*_UNPRIVILEGED, *make], check=True, capture_output=True, cwd="/")
        options = (f"--port={port}", f"--bind-address={HOST}", f"--socket={folder / 'socket'}")
        processes.start(*_UNPRIVILEGED, _program("mariadbd"), *common, *options).wait_for_port(port)
        yield port


@contextlib.contextmanager
def mongodb():
    """The port of a MongoDB with no authentication."""
    with _processes() as processes:
        port = free_port()
        options = ("--dbpath", processes.folder, "--port", port, "--bind_ip", HOST)
        processes.start(_program("mongod"), *options, "--nounixsocket").wait_for_port(port)
        yield port


@contextlib.contextmanager
def rabbitmq():
    """The port of a RabbitMQ that admits `guest`."""
    with _processes() as processes:
        folder, port, mapper_port = processes.folder, free_port(), free_port()
        # Started here, or the broker would leave Erlang's port mapper behind as a daemon.
        mapper = processes.start(_program("epmd"), "-address", HOST, "-port", mapper_port)
        mapper.wait_for_port(mapper_port)
        env = {
            "HOME": folder,
            "ERL_EPMD_PORT": mapper_port,
            "RABBITMQ_NODENAME": f"test{port}@localhost",
            "RABBITMQ_NODE_IP_ADDRESS": HOST,
            "RABBITMQ_NODE_PORT": port,
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        env = {name: str(value) for name, value in env.items()}
        processes.start(_program("rabbitmq-server"), env=env).wait_for_port(port)
        yield port
