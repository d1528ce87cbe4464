from django.urls import include, path

from agentstate import monitoring

urlpatterns = [
    path("metrics", monitoring.metrics),
    path("v1/", include("agentstate.api.openai.urls")),
    path("api/v1/", include("agentstate.api.urls")),
    path("", include("agentstate.web.urls")),
]

handler400 = "agentstate.web.pages.bad_request"
handler404 = "agentstate.web.pages.not_found"
handler500 = "agentstate.web.pages.server_error"
