"""The HTTP API and the console, which `planward serve` runs."""
