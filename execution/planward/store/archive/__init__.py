"""The archive: an SQL database that keeps plans after Redis has let them go.

Workers feed it from a queue in Redis, and clients reach it through `access`. Only `database`, `plans` and `tables`
import SQLAlchemy, and they are imported when the archive is first needed.
"""
