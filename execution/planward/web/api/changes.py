"""What has happened to a plan: its StateChanges, as pages or as a stream, and its calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import StateChange
from planward.machine import projections
from planward.web.api.document import fails_with
from planward.web.api.inputs import PAGE, Caller, Guarded, Limit, Offset
from planward.web.api.models import ChangePage, EventPage
from planward.web.paths import Segment
from planward.web.permissions import GuardedService, Viewer, masked

KEEP_ALIVE = 15.0
_EVENT_STREAM = "text/event-stream"
_EVENT = {
    "type": "object",
    "required": ["id", "data"],
    "properties": {
        "id": {"type": "string", "description": "The change's `sequence`."},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": {"$ref": "#/components/schemas/StateChange"},
        },
    },
}

Sequence = Annotated[int, Query(ge=0, description="The `next` of the page before, or any change's `sequence`.")]

router = APIRouter(prefix="/v1/plans/{plan_id}", tags=["plans"])


class _Feed:
    """A plan's changes past a sequence number, as a viewer may see them."""

    def __init__(self, service: GuardedService, viewer: Viewer, plan_id: str, after: int) -> None:
        self._is_own = service.require_visible(viewer, plan_id)
        self._mask = partial(service.mask_for, viewer, plan_id)
        self._reader, self._after = service.unguarded.reader(plan_id), after
        self._unread = self._news()
        self.watch = partial(service.unguarded.watch, plan_id)
        self.ended = False  # and every change has been taken

    def take(self, limit: int) -> list[StateChange]:
        changes = list(islice(self._unread, limit))
        if len(changes) < limit:
            self._unread, self.ended = self._news(), bool(self._reader.state.ending)
        if self._is_own or not changes:
            return changes
        mask = self._mask()  # made after reading, so that it covers every value in these changes
        return [masked(change, mask) for change in changes]

    def _news(self) -> Iterator[StateChange]:
        reader = self._reader
        for event in reader.news():
            # The data of those that are passed over is never fetched.
            if reader.state.sequence > self._after and (
                change := projections.state_change(reader.state, event, reader.at, reader.value)
            ):
                yield change


@router.get("/changes", responses=fails_with("not_found"))
def list_changes(
    service: Guarded, viewer: Caller, plan_id: Segment, limit: Limit = PAGE, after: Sequence = 0
) -> ChangePage:
    """The plan's StateChanges so far, in order."""
    changes = _Feed(service, viewer, plan_id, after).take(limit + 1)
    return ChangePage(items=changes[:limit], next=str(changes[limit - 1].sequence) if changes[limit:] else None)


@router.get(
    "/changes/stream",
    response_class=StreamingResponse,
    responses={
        200: {"description": "An event for each change.", "content": {_EVENT_STREAM: {"schema": _EVENT}}},
        204: {"description": "The plan has ended and has no later change, so do not connect again."},
        **fails_with("not_found"),
    },
)
def stream_changes(
    request: Request,
    service: Guarded,
    viewer: Caller,
    plan_id: Segment,
    after: Sequence = 0,
    last_seen: Annotated[int | None, Header(alias="Last-Event-ID", ge=0, description="It outranks `after`.")] = None,
) -> Response:
    """The plan's StateChanges as server-sent events, until it has ended. An event's `id` is its `sequence`.

    The stream stays open while the plan is held or escalated, and sends a comment after 15 quiet seconds.
    """
    feed = _Feed(service, viewer, plan_id, after if last_seen is None else last_seen)
    first = feed.take(PAGE)
    if feed.ended and not first:
        return Response(status_code=204)
    events = _events(feed, first, request.app.state.is_stopping)
    return StreamingResponse(events, media_type=_EVENT_STREAM, headers={"X-Accel-Buffering": "no"})


async def _events(feed: _Feed, changes: list[StateChange], is_stopping: Callable[[], bool]) -> AsyncIterator[bytes]:
    spoke = -KEEP_ALIVE  # a proxy may hold the headers back until something follows them
    # After an error the client connects again, and is then told what is wrong.
    with suppress(PlanwardError), feed.watch() as watch:
        watch.wake()  # the plan may have changed since the first look
        while not is_stopping():
            if changes or time.monotonic() - spoke >= KEEP_ALIVE:
                events = (format_sse_event(data_str=c.model_dump_json(), id=str(c.sequence)) for c in changes)
                yield b"".join(events) or KEEPALIVE_COMMENT
                spoke = time.monotonic()
            if feed.ended:
                return
            may_have_news = len(changes) == PAGE or await watch.wait_async(spoke + KEEP_ALIVE - time.monotonic())
            changes = await asyncio.to_thread(feed.take, PAGE) if may_have_news else []


@router.get("/events", responses=fails_with("not_found"))
def list_events(
    service: Guarded, viewer: Caller, plan_id: Segment, limit: Limit = PAGE, after: Offset = 0
) -> EventPage:
    """An ExecutionEvent for each call that the plan has made, in the order in which they returned."""
    service.require_visible(viewer, plan_id)
    events = service.unguarded.events(plan_id)[after:]
    return EventPage(items=events[:limit], next=str(after + limit) if events[limit:] else None)
