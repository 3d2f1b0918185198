"""Adapters that make tools from declarations. Each uses only Planward's public API, as a third party's would."""
