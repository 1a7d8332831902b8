"""The command line. Each module parses and calls, and imports what is slow only when it runs."""
