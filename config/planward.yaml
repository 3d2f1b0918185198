# What the Procfile and docker-compose.yml start their workers with. See docs/reference/configuration.md.

# Files or importable modules with @planward.tool functions. Put yours in place of the demo's.
modules:
  - ../examples/refund/tools.py

# A worker that is silent for this long counts as dead, and others take over its steps.
lease: 10s

# Settings by a tool's name or by a glob. They override those in the tool's code.
tools:
  "*":
    breaker: {failures: 5, cooldown: 30s}
