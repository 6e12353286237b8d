"""Flags, paths and TOML recipes."""
