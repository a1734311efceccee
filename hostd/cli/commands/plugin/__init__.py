"""List, load, install, write and check plugins.

examples:
  hostd plugin new weather
  hostd plugin load --watch ./weather
  hostd plugin check ./weather
  hostd plugin install ./weather
  hostd plugin reload tools

A PLUGIN is an installed one's name, or the path of a .py file, a package or a project.
"""

import argparse
from collections.abc import Callable

from . import check, install, lifecycle, new

Action = Callable[[argparse.Namespace], int]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=lifecycle.list_plugins, json=False)
    actions = parser.add_subparsers(metavar="ACTION")

    def action(name: str, function: Action) -> Callable[..., object]:
        subparser = actions.add_parser(name, help=function.__doc__, description=function.__doc__)
        subparser.set_defaults(action=function)
        return subparser.add_argument

    add = action("list", lifecycle.list_plugins)
    add("--json", action="store_true", help="print JSON")

    add = action("load", lifecycle.load)
    add("plugin", metavar="PLUGIN")
    add("--watch", action="store_true", help="keep running, and reload it on each save")

    action("reload", lifecycle.reload)("name", metavar="NAME")
    action("unload", lifecycle.unload)("name", metavar="NAME")

    add = action("install", install.install)
    add("packages", nargs="+", metavar="PACKAGE", help="a requirement, a wheel or a folder")
    add("-e", "--editable", action="store_true", help="run a folder's code where it is")
    add("--with", action="append", default=[], dest="extras", metavar="PACKAGE", help="also this")

    action("uninstall", install.uninstall)("name", metavar="NAME")
    action("enable", install.enable)("name", metavar="NAME")
    action("disable", install.disable)("name", metavar="NAME")

    action("new", new.new)("folder", metavar="NAME", help="the folder to make")

    add = action("check", check.check)
    add("plugin", metavar="PLUGIN")
    add("--config", metavar="FILE", help="a config.toml with the plugin's settings")
    add("--call", action="append", default=[], metavar="'METHOD [JSON]'", help="in each cycle")
    add("--tool", action="append", default=[], metavar="'NAME [JSON]'", help="in each cycle")


def run(args: argparse.Namespace) -> int:
    action: Action = args.action
    return action(args)
