from django.urls import path

from agentstate.api.openai import base, completions, conversations, responses

urlpatterns = [
    path("models", base.Models.as_view()),
    path("models/<str:name>", base.Models.as_view()),
    path("chat/completions", completions.ChatCompletions.as_view()),
    path("responses", responses.Responses.as_view()),
    path("responses/<str:name>", responses.OneResponse.as_view()),
    path("responses/<str:name>/cancel", responses.Cancellation.as_view()),
    path("responses/<str:name>/input_items", responses.InputItems.as_view()),
    path("conversations", conversations.Conversations.as_view()),
    path("conversations/<str:name>", conversations.OneConversation.as_view()),
    path("conversations/<str:name>/items", conversations.Items.as_view()),
    path("conversations/<str:name>/items/<str:item>", conversations.OneItem.as_view()),
]
