"""The `radiomap` command."""
