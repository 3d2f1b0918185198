"""The files that a principal and a tenant have."""

from functools import cached_property
from typing import BinaryIO

from planward.blobs import stores
from planward.blobs.files import Files
from planward.contracts.commands import require_tenant
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.files import File, files_in
from planward.contracts.limits import Limits
from planward.machine.masking import Mask
from planward.service.submitting import Submitting


class FileAccess(Submitting):
    @cached_property
    def blobs(self) -> stores.BlobStore | None:
        return stores.locate(self.folder)

    def files(self, principal: str | None, tenant: str | None, limits: Limits | None = None) -> Files:
        require_tenant(tenant)
        return Files(self.blobs, principal, tenant, limits or self.limits())

    def principal(self) -> str | None:
        """Whose the token is, as the workers have published."""
        if identity := self._connection.principal_of(self.signer):
            return identity.principal
        if self.signer or self.catalog():
            self.tools_to_call()  # it raises unless the workers have no principals
        return None

    def open_file(
        self, plan_id: str, digest: str, name: str | None = None, mask: Mask | None = None
    ) -> tuple[File, BinaryIO]:
        """One that the plan's data names, and that its principal and tenant have. `mask` hides some."""
        with self.reading(plan_id) as reader:
            principal, tenant, is_accepted = reader.state.principal, reader.state.tenant, reader.state.accepted
        is_hidden = mask and (not is_accepted or mask({"digest": digest}) != {"digest": digest})
        named = [file for value in self.data(plan_id) for file in files_in(value) if file.digest == digest]
        if is_hidden or not named:
            raise PlanwardError("not_found", f"Plan {quoted(plan_id, 210)} has no file {quoted(digest, 80)}.")
        file = next((file for file in named if (mask or str)(file.name) == name), named[0])
        if mask:
            file = file.model_copy(update={"name": mask({"name": file.name})["name"][:255]})
        return file, self.files(principal, tenant).open(file)
