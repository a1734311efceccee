"""The kernel: ownership and lookup. It knows nothing of processes, settings, files or tools.

Everything that a Host or a plugin acquires is a resource, and one scope owns it. Closing a scope
ends all its resources within a bounded time, whatever their code does.

Read the modules in this order:

1. `resource`: the base class of everything that a scope can own.
2. `scope`: the tree of owners, and the order in which a scope closes.
3. `tasks`: tasks, calls, timers and disposers, the resources that run a plugin's code.
4. `supervisor` and `context`: the deadline, problem reports, and which scope is running now.
5. `generations`: how a reload replaces one version of a plugin with the next, in one step.
6. `registry`: lookup by name, which sees only published generations.
7. `listeners` and `services`: events and shared objects, both built on the registry.
8. `kernel`: creates these parts for one Host.
"""
