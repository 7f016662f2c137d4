"""Platform-independent event handlers, one module per command. Each parses, calls a service and renders a view."""

from shadowpost.bots.handlers.dispatcher import Dispatcher, list_commands

__all__ = ["Dispatcher", "list_commands"]
