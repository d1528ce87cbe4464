"""The audit record's filters, as the explorer page and the API both take them."""

from typing import Any

from django import forms

from agentstate.accounts.models import Member
from agentstate.audit.explorer import Query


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

    def query(self) -> Query:
        return Query(self.organisation_id, **self.cleaned_data)
