import re
from urllib.parse import urlsplit

from pydantic import field_validator

from shadow_core.config.values import Section, Size, Timeout, Url


class ArchiveConfig(Section):
    keep: Timeout = 7 * 86400
    max_bytes: Size = 10 * 2**30
    url: str | None = None  # s3://bucket/prefix; without it, data_dir/archive
    endpoint: Url | None = None  # of an S3-compatible store
    region: str | None = None
    queue_bytes: Size = 64 * 2**20  # in Redis, on their way to a file
    flush_every: Timeout = 1
    tidy_every: Timeout = 10

    # Both limits delete files, so a value whose unit is in doubt is refused.
    @field_validator("keep", mode="before")
    @classmethod
    def _check_keep(cls, keep: object) -> object:
        if re.fullmatch(r"[\d.]+\s*M?", str(keep).strip()):
            raise ValueError(f"{keep} could mean days or months: write it like 7d, 12h or 30m")
        return keep

    @field_validator("max_bytes", mode="before")
    @classmethod
    def _check_max_bytes(cls, size: object) -> object:
        if re.fullmatch(r"\d{1,3}", str(size).strip()):
            raise ValueError(f"{size} bytes hold no capture: give a unit, as in {size}GiB")
        return size

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if not url:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme != "s3" or not parts.netloc or parts.query or {*"@:"} & {*parts.netloc}:
            raise ValueError(
                "write it like s3://bucket/prefix. A store other than AWS goes in "
                "archive.endpoint, and a local archive follows data_dir"
            )
        return url.strip()
