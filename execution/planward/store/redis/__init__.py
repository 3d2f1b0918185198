"""The store on Redis. No other package sends a Redis command or knows a key: each calls a named operation here."""
