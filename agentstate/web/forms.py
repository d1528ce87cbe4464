"""What the forms share."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django import forms
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest

from accounts.errors import Refused
from approvals.policy import MAX_DEADLINE


class Renderer(TemplatesSetting):
    form_template_name = "parts/form.html"


class Form(forms.Form):
    @classmethod
    def of(cls, request: HttpRequest, *args: Any, **options: Any) -> Any:
        """Bound to what was posted, if anything was."""
        return cls(request.POST if request.method == "POST" else None, *args, **options)

    def submit(self, action: Callable[..., object]) -> bool:
        """Call the action with the cleaned fields. A refusal becomes an error on the form."""
        if not self.is_valid():
            return False
        try:
            action(**self.cleaned_data)
        except Refused as refusal:
            field = getattr(refusal, "field", None)
            self.add_error(field if field in self.fields else None, str(refusal))
            return False
        return True

    @property
    def status(self) -> int:
        return 400 if self.errors else 200


class TypedText(forms.CharField):
    """Text as it was typed: not trimmed, NUL allowed, and without the CR that browsers add."""

    widget = forms.Textarea(attrs={"rows": 2, "dir": "auto"})

    def __init__(self, **options: Any) -> None:
        super().__init__(strip=False, **options)
        self.validators.pop()  # CharField's last: the one that refuses NUL.

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class Hours(forms.FloatField):
    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0.01, max_value=MAX_DEADLINE.days * 24, **options)

    def prepare_value(self, value: Any) -> Any:
        return f"{value / timedelta(hours=1):g}" if isinstance(value, timedelta) else value

    def clean(self, value: Any) -> timedelta | None:
        hours = super().clean(value)
        return None if hours is None else timedelta(hours=hours)
