"""The configuration file and its environment variables."""
