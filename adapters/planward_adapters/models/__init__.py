"""Drivers for language models. Each imports its SDK on its first request."""
