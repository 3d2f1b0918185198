modules: [planward_tools.py]
