"""The JSON that the Host sends and takes, as types. Objects may carry more fields than these."""

from runtime_bridge.protocol import *
