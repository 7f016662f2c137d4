"""The operator's tasks: installation, diagnostics, backup, restore and key rotation."""
