modules: [tools.py]
