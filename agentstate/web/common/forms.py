"""What the forms share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.contrib.auth.password_validation import validate_password
from django.core.validators import MaxValueValidator, MinValueValidator
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest
from django.utils import timezone

from agentstate.accounts import grants, members
from agentstate.accounts.models import Member
from agentstate.approvals.policy import MAX_DEADLINE
from agentstate.core import exact
from agentstate.core.refusals import Conflict, Refused


class Renderer(TemplatesSetting):
    form_template_name = "parts/form.html"


class Filters(forms.Form):
    @classmethod
    def chosen(cls, request: HttpRequest) -> dict[str, Any]:
        """The filters in the URL that have a valid value. The others are ignored."""
        (form := cls(request.GET)).is_valid()
        return {name: value for name, value in form.cleaned_data.items() if value}


class Cursor(Filters):
    """The paging parameter of a list that has no filters and whose rows have UUIDs."""

    after = forms.UUIDField(required=False)


class Form(forms.Form):
    result: Any = None  # What the action returned.

    @classmethod
    def of(cls, request: HttpRequest, *args: Any, **options: Any) -> Any:
        """Make the form, bound to the posted data if there is any."""
        return cls(request.POST if request.method == "POST" else None, *args, **options)

    def submit(self, action: Callable[..., object]) -> bool:
        """Call the action with the cleaned fields. A refusal becomes an error on the form."""
        if not self.is_valid():
            return False
        try:
            self.result = action(**self.cleaned_data)
        except Refused as refusal:
            field = getattr(refusal, "field", None)
            self.add_error(field if field in self.fields else None, str(refusal))
            return False
        return True


class ChangeForm(Form):
    """Changes what exists already. A page that is out of date cannot undo a newer change."""

    seen = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, *, initial: dict[str, Any] | None = None) -> None:
        shown = [(initial or {}).get(name) for name in self.base_fields]
        seen = hashlib.sha256(repr(shown).encode()).hexdigest()
        if data and data.get("seen", seen) != seen:
            raise Conflict(
                "Nothing was saved, because this had changed since you opened it. "
                "Look at how it is now, then make your change again."
            )
        super().__init__(data, initial=(initial or {}) | {"seen": seen})

    def clean(self) -> None:
        self.cleaned_data.pop("seen", None)


class TypedText(forms.CharField):
    """Text as it was typed: not trimmed, NUL allowed, and without the CR that browsers add."""

    widget = forms.Textarea(attrs={"rows": 2, "dir": "auto"})

    def __init__(self, **options: Any) -> None:
        super().__init__(strip=False, **options)
        self.validators.pop()  # CharField's last: the one that refuses NUL.

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class NewPassword(forms.CharField):
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})
    default_validators = [validate_password]

    def __init__(self, help_text: str = "At least 10 characters.", **options: Any) -> None:
        super().__init__(strip=False, help_text=help_text, **options)


class JsonField(TypedText):
    def clean(self, value: Any) -> Any:
        try:
            return exact.loads(super().clean(value))
        except ValueError as error:
            raise forms.ValidationError(f"This is not valid JSON: {error}.") from error


class HolderField(forms.CharField):
    """A member or a group, by name. The page lists `grants.suggestions` as `holders`."""

    widget = forms.TextInput({"list": "holders", "autocomplete": "off"})

    def __init__(self) -> None:
        super().__init__(label="Member or group")

    def clean(self, value: Any) -> grants.Holder:
        try:
            return grants.named(super().clean(value))
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from refusal


class MemberField(forms.CharField):
    """A member, by name. The page lists `grants.member_names` as `members`."""

    widget = forms.TextInput({"list": "members", "autocomplete": "off"})

    def clean(self, value: Any) -> Member | None:
        name = super().clean(value)
        try:
            return members.named(name) if name else None
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from refusal


class HoldersField(HolderField):
    def __init__(self) -> None:
        super().__init__()
        self.label = "Members or groups, with commas between"

    def clean(self, value: Any) -> Any:
        with suppress(forms.ValidationError):
            return [super().clean(value)]  # A group's name may have a comma in it.
        names = [name for name in (value or "").split(",") if name.strip()] or [""]
        return [*dict.fromkeys(map(super().clean, names))]


class DayField(forms.DateField):
    widget = forms.DateInput({"type": "date"})
    default_validators = [MinValueValidator(date(2000, 1, 1)), MaxValueValidator(date(2999, 1, 1))]


def start_of(day: date) -> datetime:
    """Midnight in the viewer's time zone."""
    return timezone.make_aware(datetime.combine(day, time()))


class Hours(forms.FloatField):
    unit, longest = timedelta(hours=1), MAX_DEADLINE

    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0.01, max_value=self.longest // self.unit, **options)

    def prepare_value(self, value: Any) -> Any:
        return f"{value / self.unit:g}" if isinstance(value, timedelta) else value

    def clean(self, value: Any) -> timedelta | None:
        count = super().clean(value)
        return None if count is None else count * self.unit


class Days(Hours):
    unit, longest = timedelta(days=1), timedelta(days=36_500)
