"""Workers: the same bridge, in a plugin's own process.

A worker has a kernel of its own, so the plugin's tasks, timers, disposers and processes are
ordinary scopes there. Only registrations, and calls that name the Host, cross to the Host.

Read the modules in this order:

1. `codec`: which values can cross, and how.
2. `link`: calls and their cancellation, the same in both directions.
3. `remote`: the objects that stay in one process and are used from the other.
4. `inside`: the worker's side, and `outside`: the Host's side.
5. `services`: how a service is used across processes.
6. `template` and `__main__`: the process that workers are forked from.
"""
