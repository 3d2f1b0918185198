"""What the console keeps of the people who sign in."""

from planward.service.base import Base
from planward.store.redis import clients


class Sessions(Base):
    def begin_session(self, name: str, signer: str, seconds: int) -> None:
        clients.begin_session(self._connection, name, signer, seconds)

    def session_signer(self, name: str) -> str | None:
        return clients.session_signer(self._connection, name)

    def end_session(self, name: str) -> None:
        clients.end_session(self._connection, name)

    def failed_sign_ins(self, counter: str, window: int, *, add: bool) -> tuple[int, int]:
        return clients.failed_sign_ins(self._connection, counter, window, add)

    def keep_name(self, account: str, name: str) -> str | None:
        return clients.keep_name(self._connection, account, name)

    def keep_draft(self, name: str, text: str, seconds: int, is_signed_in: bool) -> bool:
        return clients.keep_draft(self._connection, name, text, seconds, is_signed_in)

    def draft(self, name: str) -> str | None:
        return clients.draft(self._connection, name)
