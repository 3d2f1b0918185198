"""The store on Redis. No other package sends a Redis command."""
