"""Errors, files, console output, settings and worker processes, for all three packages."""
