"""The audit record's filters, as the explorer page and the API both take them."""

from typing import Any

from django import forms

from agentstate.accounts.models import Member
from agentstate.audit import explorer
from agentstate.audit.explorer import Query
from agentstate.core.refusals import Invalid

NAMES = ["action", "agent", "tool", "outcome"]


class MemberField(forms.CharField):
    organisation_id: int

    def clean(self, value: Any) -> Member | None:
        if not (name := super().clean(value)):
            return None
        members = Member.objects.filter(organisation=self.organisation_id, username__iexact=name)
        if member := members.first():
            return member
        raise forms.ValidationError(f"There is no member called {name}.")


class QueryForm(forms.Form):
    text = forms.CharField(required=False, max_length=1000)
    action = forms.CharField(required=False)
    user = MemberField(required=False)
    agent = forms.CharField(required=False)
    version = forms.CharField(label="Agent version", required=False, max_length=64)
    tool = forms.CharField(required=False)
    outcome = forms.CharField(required=False)
    reviewer = MemberField(required=False)
    since = forms.DateTimeField(required=False)
    until = forms.DateTimeField(required=False)

    def __init__(self, data: Any, organisation_id: int) -> None:
        super().__init__(data)
        self.organisation_id = organisation_id
        for field in self.fields.values():
            if isinstance(field, MemberField):
                field.organisation_id = organisation_id

    def clean(self) -> None:
        """Match names without regard to case, and use the recorded spelling so that an index
        applies.
        """
        for name in NAMES:
            if typed := self.cleaned_data.get(name):
                known = explorer.distinct(self.organisation_id, name)
                alike = (choice for choice in known if choice.casefold() == typed.casefold())
                self.cleaned_data[name] = typed if typed in known else next(alike, typed)

    def checked(self) -> Query:
        if not self.is_valid():
            raise Invalid(" ".join(str(said[0]) for said in self.errors.values()))
        return self.query()

    def query(self) -> Query:
        return Query(self.organisation_id, **self.cleaned_data)
