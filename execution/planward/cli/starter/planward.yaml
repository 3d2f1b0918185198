# Python files with tools in them. HTTP APIs, databases, mail and MCP servers need no code: declare those here.
modules: [tools.py]

# How patient to be with a tool. `planward tools` lists them all.
tools:
  supplier.order:
    timeout: 10s
    retry: {max: 3, backoff: 1s}
