"""The reverse proxy before the primary: it forwards, samples and mirrors.

The names here are internal. They are for the command line, and for a feature that is a `Router`.
"""

from gateway._connection import Broken as Broken
from gateway._exchange import RUN_LINE as RUN_LINE, Exchange as Exchange
from gateway._handover import Handover as Handover
from gateway._http import RequestHead as RequestHead, header_lines as header_lines
from gateway._metrics import Metrics as Metrics
from gateway._proxy import Proxy as Proxy, Router as Router
from gateway._server import serve as serve
from gateway._upstream import Upstream as Upstream
