"""What plugins program against. Start with `bridge`, through which a plugin does everything.

`tools`, `runtimes`, `models` and `hooks` are the contracts that a plugin can implement. `guard` and
`host_services` describe the services that it can use. `surface` has the conversation's types.
"""
