"""Child processes: starting, confining and ending them, and exchanging messages with them.

`process.Process` is the resource that a scope owns. The Host's `fork_server` forks a *keeper* for
each child, which starts it as `launch` describes and later ends all its descendants. The modules
whose names start with an underscore run in the fork server and the keepers, not in the Host.
"""
