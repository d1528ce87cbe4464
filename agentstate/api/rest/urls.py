from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter

from agentstate.api.rest import (
    adapters,
    agents,
    approvals,
    audit,
    calls,
    conversations,
    data,
    deputies,
    documents,
    feedback,
    memories,
    messages,
    runs,
    standing_approvals,
    tokens,
    travel,
    triggers,
    undos,
    usage,
)

router = SimpleRouter(use_regex_path=False)
router.register("agents", agents.Agents, "agents")
router.register("conversations", conversations.Conversations, "conversations")
router.register("conversations", messages.Messages, "messages")
router.register("conversations", travel.Travel, "travel")
router.register("conversations", feedback.Ratings, "feedback")
router.register("imports", data.Imports, "imports")
router.register("organisation", data.Organisation, "organisation")
router.register("organisation", usage.Usage, "usage")
router.register("members", data.Members, "members")
router.register("tokens", tokens.Tokens, "tokens")
router.register("runs", runs.Runs, "runs")
router.register("schedules", triggers.Schedules, "schedules")
router.register("hooks", triggers.Hooks, "hooks")
router.register("calls", calls.Calls, "calls")
router.register("undos", undos.Undos, "undos")
router.register("memories", memories.Memories, "memories")
router.register("preferences", memories.Preferences, "preferences")
router.register("collections", documents.Collections, "collections")
router.register("documents", documents.Documents, "documents")
router.register("threads", adapters.Threads, "threads")
router.register("store", adapters.Store, "store")
router.register("approvals", approvals.Approvals, "approvals")
router.register("deputies", deputies.Deputies, "deputies")
router.register("standing-approvals", standing_approvals.StandingApprovals, "standing-approvals")
router.register("audit", audit.Events, "audit")

app_name = "api"
urlpatterns = [
    path("schema/", SpectacularJSONAPIView.as_view(authentication_classes=[]), name="schema"),
    *router.urls,
]
