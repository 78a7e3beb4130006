"""Which AWS operations and gRPC methods only read.

The service's own metadata says so, or `operations.toml` does. A name never does: Cognito's
GetTokensFromRefreshToken writes, and Secret Manager's AccessSecretVersion reads.
"""

import functools
import re
import sys
import tomllib
from importlib import resources
from typing import Any

_VERSION = re.compile(r"\.v\d\w*(?=\.)")


@functools.cache
def listed(table: str) -> dict[str, frozenset[str]]:
    """The names in one table of `operations.toml`, by service."""
    text = (resources.files(__package__) / "operations.toml").read_text(encoding="utf-8")
    services = tomllib.loads(text)[table]
    return {service: frozenset(names.split()) for service, names in services.items()}


def is_aws_read(service_model: Any, operation: str) -> bool:
    service = service_model.service_name
    if operation in listed("aws_writes").get(service, ()):
        return False
    if operation in listed("aws_reads").get(service, ()):
        return True
    model = service_model.operation_model(operation)
    return bool(model._operation_model.get("readonly")) or model.http["method"] in ("GET", "HEAD")


def is_grpc_read(path: str) -> bool:
    """`path` is like /shop.v1.Orders/GetOrder."""
    service, _, method = path.lstrip("/").rpartition("/")
    if method in listed("grpc_reads").get(_VERSION.sub("", service), ()):
        return True
    return _is_declared_a_read(f"{service}.{method}")


def _is_declared_a_read(full_name: str) -> bool:
    """By its .proto file, whose generated module the agent has imported."""
    if (pools := sys.modules.get("google.protobuf.descriptor_pool")) is None:
        return False
    service, _, name = full_name.rpartition(".")
    try:
        method = pools.Default().FindServiceByName(service).methods_by_name[name]
    except KeyError:
        return False
    options = method.GetOptions()
    return options.idempotency_level == options.NO_SIDE_EFFECTS or any(
        field.full_name == "google.api.http" and rule.get for field, rule in options.ListFields()
    )
