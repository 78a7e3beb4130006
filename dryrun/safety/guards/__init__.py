"""Guards let a client library read, and not write, in a shadow process. `docs/safety.md` has more.

`dryrun.integrations._libraries` says which guard belongs to which library.
"""

import sys


def unguarded_connections() -> list[str]:
    module = sys.modules.get(f"{__name__}._unknown")
    return module.unguarded_connections() if module else []
