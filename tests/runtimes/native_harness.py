"""hostd's own loop, in the shape that the contract suite takes."""

from hostd.testing import Call

RUNTIME = PLUGIN = "native"


def config(model):
    return ""


def shell(command):
    return Call("shell", {"command": command})


def host_tool(alias, arguments):
    return Call(alias, arguments)
