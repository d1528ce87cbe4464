"""Groups as SCIM's groups. The one that follows members' roles is not among them."""

from django.db.models import Q, QuerySet
from scim2_models import Meta

from agentstate.accounts import directory, groups, models
from agentstate.accounts.models import MAX_GROUP_TITLE, Member
from agentstate.api.scim import limits
from agentstate.api.scim.resources import Group, GroupMember
from agentstate.core.refusals import Invalid

ID_PREFIX = "group-"


class Groups:
    def __init__(self, admin: Member) -> None:
        self.admin = admin

    def rows(self) -> QuerySet[models.Group]:
        return models.Group.objects.filter(follows_role=False).order_by("pk")

    def row_id(self, resource_id: str) -> int:
        return directory.row_id(resource_id, ID_PREFIX)

    def candidates(self, attribute: str, value: str) -> Q:
        """A quick filter that keeps every group whose attribute may have this value."""
        return {
            "id": Q(pk=self.row_id(value)),
            "displayname": Q(title__iexact=value),
            "externalid": Q(external_id=value),
        }.get(attribute, Q())

    def resource(self, group: models.Group) -> Group:
        ids = map(directory.id_of, group.user_set.order_by("pk").values_list("pk", flat=True))
        members = [GroupMember.model_validate({"value": id, "$ref": f"Users/{id}"}) for id in ids]
        return Group(
            id=f"{ID_PREFIX}{group.pk}",
            external_id=group.external_id or None,
            display_name=group.title,
            members=members or None,
            meta=Meta(resource_type="Group"),
        )

    def create(self, wanted: Group) -> models.Group:
        self.update(group := groups.add(_free_title(wanted), by=self.admin), wanted)
        return group

    def update(self, group: models.Group, wanted: Group) -> None:
        groups.rename(group, _free_title(wanted, but=group.pk), by=self.admin)
        group.external_id = limits.text("externalId", wanted.external_id)
        group.save(update_fields=["external_id"])
        ids = {member.value or "" for member in wanted.members or []}
        found = directory.listed().filter(pk__in=[*map(directory.row_id, ids)])
        if unknown := ids - {directory.id_of(member.pk) for member in found}:
            raise Invalid(f"A group's members are users, and none has the id {min(unknown)!r}.")
        groups.set_members(group, found, by=self.admin)

    def delete(self, group: models.Group) -> None:
        groups.delete(group, by=self.admin)


def _free_title(wanted: Group, but: int = 0) -> str:
    title = limits.text(
        "displayName", wanted.display_name, is_required=True, longest=MAX_GROUP_TITLE
    )
    if taken := models.Group.objects.filter(title__iexact=title).exclude(pk=but).first():
        raise directory.NameTaken(f"There is a group called {taken} already.")
    return title
