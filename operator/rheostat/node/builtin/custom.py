"""Stands in for somebody's own plugin. That may block and do I/O, so the agent runs it on a thread."""

from rheostat.api.resource_plugin import Custom
from rheostat.node.allocations import Requests
from rheostat.node.plugin import Builtin, Fields
from rheostat.node.view import View


class CustomPlugin(Builtin[Custom]):
    def __init__(self, settings: Custom, fields: Fields) -> None:
        """There is no CEL to compile, and only an agent that has the plugin can check `config`."""

    def decide(self, view: View, held: Requests) -> None:
        return None
