"""scim2-server's rules of the protocol, with the one that identity providers need changed."""

from typing import Any

from scim2_models import PatchOperation
from scim2_server.service import ScimService


class Service(ScimService):
    def read_patch(self, *args: Any, **kwargs: Any) -> Any:
        """Remove a group's member by their id alone.

        Entra sends `"$ref": null` beside the id. The library would compare that too, match nobody,
        and report success while the member kept the group's rights.
        """
        patch = super().read_patch(*args, **kwargs)
        for operation in patch.operations or []:
            if operation.op == PatchOperation.Op.remove and operation.value:
                entries = (
                    operation.value if isinstance(operation.value, list) else [operation.value]
                )
                operation.value = [*map(_only_its_value, entries)]
        return patch


def _only_its_value(entry: Any) -> Any:
    return {"value": entry["value"]} if isinstance(entry, dict) and "value" in entry else entry
