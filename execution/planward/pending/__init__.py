"""A transactional outbox: an application writes a plan as a row in its own transaction, and a relay submits it.

`planward.django` and `planward.sqlalchemy` write the rows. `planward relay` reads those of both.
"""
