"""Planward's tools for the agents of other frameworks. Each module imports its framework."""
