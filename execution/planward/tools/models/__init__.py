"""Language models, as the tools that an agent step asks."""
