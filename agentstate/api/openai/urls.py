from django.urls import path

from agentstate.api.openai import views

urlpatterns = [
    path("models", views.Models.as_view()),
    path("models/<str:name>", views.Models.as_view()),
    path("responses", views.Responses.as_view()),
    path("responses/<str:name>", views.OneResponse.as_view()),
    path("responses/<str:name>/cancel", views.Cancellation.as_view()),
    path("responses/<str:name>/input_items", views.InputItems.as_view()),
    path("conversations", views.Conversations.as_view()),
    path("conversations/<str:name>", views.OneConversation.as_view()),
    path("conversations/<str:name>/items", views.Items.as_view()),
    path("conversations/<str:name>/items/<str:item>", views.OneItem.as_view()),
]
