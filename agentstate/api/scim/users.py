"""Members as SCIM's users."""

from django.db.models import Q, QuerySet
from scim2_models import Meta

from agentstate.accounts import directory
from agentstate.accounts.models import Member
from agentstate.api.scim import limits
from agentstate.api.scim.resources import Email, Employee, EnterpriseUser, Manager


class Users:
    def __init__(self, admin: Member) -> None:
        self.admin = admin

    def rows(self) -> QuerySet[Member]:
        return directory.listed()

    def row_id(self, resource_id: str) -> int:
        return directory.row_id(resource_id)

    def candidates(self, attribute: str, value: str) -> Q:
        """A quick filter that keeps every member whose attribute may have this value."""
        user_name = Q(directory_entry__user_name__iexact=value) | Q(username__iexact=value)
        return {
            "id": Q(pk=self.row_id(value)),
            "username": user_name,
            "externalid": Q(directory_entry__external_id=value),
            "emails": Q(email__iexact=value)
            | Q(directory_entry__attributes__emails__icontains=value),
        }.get(attribute, Q())

    def resource(self, member: Member) -> Employee:
        if entry := directory.entry_of(member):
            user = Employee.model_validate(entry.attributes)
        else:
            emails = (
                [Email(value=member.email, type="work", primary=True)] if member.email else None
            )
            user = Employee(user_name=member.username, active=True, emails=emails)
        if user.active and not member.is_active:
            user.active = False
        if entry and entry.manager_reference:
            user[EnterpriseUser] = EnterpriseUser(manager=_manager(entry.manager_reference))
        user.id = directory.id_of(member.pk)
        changed_at = entry.changed_at if entry else member.date_joined
        user.meta = Meta(resource_type="User", created=member.date_joined, last_modified=changed_at)
        return user

    def create(self, user: Employee) -> Member:
        user.active = user.active is not False
        return directory.add(_profile(user), by=self.admin)

    def update(self, member: Member, user: Employee) -> None:
        directory.update(member, _profile(user), by=self.admin)

    def delete(self, member: Member) -> None:
        directory.delete(member, by=self.admin)


def _manager(reference: str) -> Manager:
    location = f"Users/{reference}" if directory.row_id(reference) else None
    return Manager.model_validate({"value": reference, "$ref": location})


def _profile(user: Employee) -> directory.Profile:
    enterprise = user[EnterpriseUser]
    manager = enterprise.manager if enterprise else None
    emails = sorted(user.emails or [], key=lambda email: (not email.primary, email.type != "work"))
    kept = {"userName", "externalId", "name", "displayName", "active", "emails"}
    attributes = {name: value for name, value in user.model_dump().items() if name in kept}
    return directory.Profile(
        user_name=limits.text("userName", user.user_name, is_required=True),
        external_id=limits.text("externalId", user.external_id),
        email=limits.text("emails", emails[0].value if emails else None),
        manager_reference=limits.text("manager", manager.value if manager else None),
        is_active=user.active,
        attributes=limits.storable(attributes),
    )
