"""An admin's pages for members and everyone's API keys."""

from functools import partial
from typing import Any

from allauth.mfa.models import Authenticator
from django import forms
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import grants, members, passwords
from agentstate.accounts.models import ApiKey, Group, Member, Role
from agentstate.core import exact
from agentstate.runtime.control import undos
from agentstate.web.common import consequences, undo_preview
from agentstate.web.common.forms import ChangeForm, Form, MemberField, NewPassword
from agentstate.web.common.pages import Request, go_to, go_with_secret, page, render


class MemberForm(Form):
    role = forms.ChoiceField(choices=Role)
    email = forms.EmailField(required=False, help_text="Optional. Notifications go here.")
    manager = MemberField(required=False, help_text="Optional. A tool can ask them for approval.")


class NewMemberForm(MemberForm):
    name = forms.CharField(max_length=150, widget=forms.TextInput({"autocomplete": "off"}))
    password = NewPassword(
        "Leave it empty to invite them: they get a link, and choose their own.", required=False
    )
    field_order = ["name", "password"]


class ChangeMemberForm(MemberForm, ChangeForm):
    groups = forms.ModelMultipleChoiceField(
        Group.objects.filter(follows_role=False),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )


@page(admins_only=True)
def everyone(request: Request) -> HttpResponse:
    organisation = request.user.organisation
    listed = (
        organisation.members.filter(erased=False, external_id="")
        .order_by("-is_active", "username")
        .prefetch_related("groups__group", "manager")
    )
    people = Paginator(listed, 100).get_page(request.GET.get("page"))
    return render(request, "admin/members.html", people=people)


@page(admins_only=True)
def customers(request: Request) -> HttpResponse:
    query = exact.clean(request.GET.get("q", "").strip())
    listed = request.user.organisation.members.exclude(external_id="").order_by("-pk")
    listed = listed.filter(Q(external_id__icontains=query) | Q(username__iexact=query))
    people = Paginator(listed, 100).get_page(request.GET.get("page"))
    return render(request, "admin/customers.html", people=people, query=query)


@page("GET", "POST", admins_only=True)
def add(request: Request) -> HttpResponse:
    form = NewMemberForm.of(request)
    add_member = partial(members.add_member, request.user.organisation, by=request.user)
    if form.submit(lambda password, **fields: add_member(password=password or None, **fields)):
        if not form.result.has_usable_password():
            return _show_link(request, form.result)
        return go_to(request, reverse("members"), "Member added.")
    context = {"title": "Add a member", "back": "members", "members": grants.member_names()}
    return render(request, "admin/form.html", form=form, **context)


@page("GET", "POST", admins_only=True)
def change(request: Request, pk: int) -> HttpResponse:
    member = get_object_or_404(Member, pk=pk, erased=False)
    groups = list(member.groups.order_by("pk").values_list("pk", flat=True))
    old_email, manager_name = member.email, members.manager_name(member)
    initial = {"role": member.role, "email": old_email, "manager": manager_name, "groups": groups}
    form = ChangeMemberForm.of(request, initial=initial)

    def save(manager: Member | None, **fields: Any) -> None:
        members.change_member(member, by=request.user, **fields)
        members.set_manager(member, manager, by=request.user)

    if member.is_active and form.submit(consequences.confirmed(request, "This change")(save)):
        if member.email != old_email and passwords.was_invited_by_mail(member, old_email):
            return _show_link(request, member, f"The link sent to {old_email} no longer works. ")
        stepped_down = member == request.user and not member.is_admin
        return go_to(request, reverse("home" if stepped_down else "members"), "Saved.")
    back = "customers" if member.is_customer else "members"
    context = {"form": form, "title": member.username, "back": back, "member": member}
    context["owed"] = undos.owed_for(member).count()
    has_app = Authenticator.objects.filter(user=member).exists()
    return render(
        request, "admin/member.html", has_app=has_app, members=grants.member_names(), **context
    )


@page(admins_only=True)
def all_keys(request: Request) -> HttpResponse:
    live = ApiKey.objects.filter(organisation=request.user.organisation_id, revoked_at=None)
    listed = Paginator(live.select_related("owner").order_by("-pk"), 100)
    return render(request, "admin/keys.html", keys=listed.get_page(request.GET.get("page")))


@page("POST", admins_only=True)
def password_link(request: Request, pk: int) -> HttpResponse:
    return _show_link(request, get_object_or_404(Member, pk=pk, is_active=True))


@page("POST", admins_only=True)
def reset_second_factor(request: Request, pk: int) -> HttpResponse:
    members.reset_second_factor(member := get_object_or_404(Member, pk=pk), by=request.user)
    news = f"{member} now signs in without a code, and can add an authenticator app again."
    return go_to(request, reverse("change_member", args=[pk]), news)


@page("POST", admins_only=True)
def remove(request: Request, pk: int) -> HttpResponse:
    member = get_object_or_404(Member, pk=pk)
    with consequences.confirmed(request, f"Removing {member}"):
        members.remove(member, by=request.user)
    if "undo" in request.POST:
        return go_to(
            request,
            reverse("undos", query={"tab": "all", "member": pk}),
            f"Removed. {undo_preview.news_of(undos.run_owed_now(member, by=request.user))}",
        )
    if undos.owed_for(member).exists():  # Their page offers to run those now.
        return go_to(request, reverse("change_member", args=[pk]), "Removed. Undos are still owed.")
    return go_to(request, reverse("customers" if member.is_customer else "members"), "Removed.")


def _show_link(request: Request, member: Member, news: str = "") -> HttpResponse:
    link = passwords.link_for(member, by=request.user)
    news += f"With this link, {member} can choose a password, once, within three days. "
    if passwords.mail_link(member, link):
        news += f"It has been sent to {member.email}."
    else:
        news += "No email was sent, so pass it on yourself."
    return go_with_secret(request, reverse("change_member", args=[member.pk]), news, link)
