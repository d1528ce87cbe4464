"""The forms that say who may read, and those that add files."""

from typing import Any

from django import forms

from agentstate.documents.audiences import Readers, is_staff
from agentstate.web.common.forms import ChangeForm, Form, HoldersField


class OptionalHolders(HoldersField):
    def __init__(self, label: str, help_text: str) -> None:
        super().__init__()
        self.label, self.help_text, self.required = label, help_text, False

    def clean(self, value: Any) -> Any:
        return super().clean(value) if (value or "").strip() else []


class CollectionForm(Form):
    collection = forms.CharField(label="Name of a new collection", max_length=50)


class UploadForm(Form):
    holders = OptionalHolders(
        "Only for these members or groups",
        "With commas between. If this is empty, a new document has the collection\u2019s readers.",
    )

    def readers(self) -> Readers | None:
        holders = self.cleaned_data["holders"]
        return Readers(frozenset(holders)) if holders else None


class ReadersForm(ChangeForm):
    all_members = forms.BooleanField(label="Every member", required=False)
    all_customers = forms.BooleanField(label="Every customer", required=False)
    holders = forms.CharField(
        label="These members and groups",
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="One to a line.",
    )

    def clean_holders(self) -> frozenset[Any]:
        lines = [line for line in self.cleaned_data["holders"].splitlines() if line.strip()]
        return frozenset(holder for line in lines for holder in HoldersField().clean(line))

    def clean(self) -> None:
        super().clean()
        holders = self.cleaned_data.get("holders", ())
        if self.cleaned_data.get("all_members") and any(map(is_staff, holders)):
            # Someone who names a group and overlooks the tick believes that they have limited it.
            self.add_error(
                "all_members", "To limit it to those below, untick this. Or remove them."
            )

    @staticmethod
    def initial_for(readers: Readers) -> dict[str, Any]:
        return vars(readers) | {"holders": "\n".join(readers.names)}
