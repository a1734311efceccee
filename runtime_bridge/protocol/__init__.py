"""The JSON that a Host and its clients exchange, as types: results, events and error kinds.

Each is defined here and nowhere else. The Host builds these types, `rpc.discover` publishes them
with their docstrings, and the clients are generated from that. Objects may carry more fields.
"""

from .agents import *
from .audit import *
from .background import *
from .checkpoints import *
from .commands import *
from .common import *
from .config import *
from .errors import ErrorData as ErrorData
from .errors import ErrorKind as ErrorKind
from .events import *
from .host import *
from .host_events import *
from .jobs import *
from .mcp import *
from .memory import *
from .models import *
from .plugins import *
from .policy import *
from .reviews import *
from .sessions import *
from .skills import *
from .studio import *
from .turns import *
