"""The platform interface, and one adapter for each platform."""
