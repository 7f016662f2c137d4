"""The engine over HTTP. The client and the wire models need none of the `engine` extra."""
