"""The service layer: everything that the client, the commands and the web can ask of the store.

It checks no permissions, since whoever reaches the store is trusted as an operator. `web/permissions.py` adds them for
callers over HTTP. `planward.Client` publishes some of these methods, so their signatures are public: see `client/`.
"""

from planward.envelopes import flower_path
from planward.service.base import locate_store
from planward.service.files import FileAccess
from planward.service.operating import Operating
from planward.service.reading import sensitive_in
from planward.service.sessions import Sessions
from planward.service.steering import Command
from planward.store.redis.queries import Group, Page, groups_of, paged, place_of
from planward.store.redis.schedules import ListedSchedule

# With the store's types and pure helpers that callers need, so that none of them imports its backend.
__all__ = [
    "Command",
    "Group",
    "ListedSchedule",
    "Page",
    "Service",
    "flower_path",
    "groups_of",
    "locate_store",
    "paged",
    "place_of",
    "sensitive_in",
]


class Service(FileAccess, Operating, Sessions):
    """Each part is in a module of its own."""
