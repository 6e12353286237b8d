"""Executing a network on a device."""
