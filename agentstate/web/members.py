"""Members and groups, for admins; and each member's own API keys."""

from functools import partial

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from accounts import keys, members
from accounts.models import ApiKey, Group, Member, Role
from agentstate.web.forms import Form
from agentstate.web.pages import Request, go_to, page, render
from agentstate.web.sign_in import NewPassword


class MemberForm(Form):
    role = forms.ChoiceField(choices=Role)
    email = forms.EmailField(required=False, help_text="Optional. Notifications go here.")


class NewMemberForm(MemberForm):
    name = forms.CharField(max_length=150, widget=forms.TextInput({"autocomplete": "off"}))
    password = NewPassword()
    field_order = ["name", "password"]


class ChangeMemberForm(MemberForm):
    groups = forms.ModelMultipleChoiceField(
        Group.objects.filter(follows_role=False),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )


class GroupForm(Form):
    title = forms.CharField(label="Name", max_length=64)


class KeyForm(Form):
    label = forms.CharField(label="What it is for", max_length=64)


@page(admins_only=True)
def everyone(request: Request) -> HttpResponse:
    organisation = request.user.organisation
    listed = (
        organisation.members.filter(is_active=True)
        .order_by("username")
        .prefetch_related("groups__group")
    )
    people = Paginator(listed, 100).get_page(request.GET.get("page"))
    return render(request, "admin/members.html", people=people, groups=organisation.groups.all())


@page("GET", "POST", admins_only=True)
def add(request: Request) -> HttpResponse:
    form = NewMemberForm.of(request)
    if form.submit(partial(members.add_member, request.user.organisation, by=request.user)):
        return go_to(request, reverse("members"), "Member added.")
    return _form_page(request, form, "Add a member")


@page("GET", "POST", admins_only=True)
def change(request: Request, pk: int) -> HttpResponse:
    member = get_object_or_404(Member, pk=pk, is_active=True)
    groups = list(member.groups.values_list("pk", flat=True))
    form = ChangeMemberForm.of(
        request, initial={"role": member.role, "email": member.email, "groups": groups}
    )
    if form.submit(partial(members.change_member, member, by=request.user)):
        stepped_down = member == request.user and not member.is_admin
        return go_to(request, reverse("home" if stepped_down else "members"), "Saved.")
    context = {"title": member.username, "back": "members", "member": member}
    return render(request, "admin/member.html", form.status, form=form, **context)


@page("GET", "POST", admins_only=True)
def add_group(request: Request) -> HttpResponse:
    form = GroupForm.of(request)
    if form.submit(partial(members.add_group, by=request.user)):
        return go_to(request, reverse("members"), "Group added. Put people in it from their pages.")
    return _form_page(request, form, "Add a group")


@page("GET", "POST")
def own_keys(request: Request) -> HttpResponse:
    member, made = request.user, []
    form = KeyForm.of(request)
    if form.submit(lambda label: made.append(keys.create_key(member, label=label, by=member))):
        form = KeyForm()
    listed = member.keys.order_by("-pk")
    return render(request, "account/keys.html", form.status, form=form, keys=listed, made=made)


@page("POST")
def revoke_key(request: Request, pk: int) -> HttpResponse:
    keys.revoke_key(get_object_or_404(ApiKey, pk=pk), by=request.user)
    return go_to(request, reverse("keys"), "Revoked.")


def _form_page(request: Request, form: Form, title: str) -> HttpResponse:
    return render(request, "admin/form.html", form.status, form=form, title=title, back="members")
