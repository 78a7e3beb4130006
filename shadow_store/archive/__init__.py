"""Captures kept for later, in compressed and encrypted files. Internal. Every call blocks.

No file is ever changed: a new one is written, and then the old one is deleted. So any number of
processes can work at once, and a crash can at worst leave a capture in two files. Readers tell
those apart by id.
"""

from shadow_store.archive._archive import (
    Archive as Archive,
    Scan as Scan,
    has_archive as has_archive,
    open_archive as open_archive,
    open_frozen as open_frozen,
)
from shadow_store.archive._upkeep import Upkeep as Upkeep
from shadow_store.archive.files import Batch as Batch, Filed as Filed
from shadow_store.archive.places import ArchiveError as ArchiveError
