from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.rest.conversations import InConversation
from agentstate.api.rest.travel import CHECKPOINT
from agentstate.api.wire import Text
from agentstate.conversations import feedback
from agentstate.conversations.models import Feedback
from agentstate.runtime.control import ratings


class FeedbackSerializer(serializers.Serializer):
    rating = serializers.ChoiceField(Feedback.Rating.values)
    comment = Text(max_length=feedback.MAX_COMMENT, default="")
    hand_over = serializers.BooleanField(
        required=False,
        help_text="Whether the agent's maintainers may keep the chat and rehearse on it. "
        "Only its owner can change that. Left out, it stays as it is.",
    )


class Ratings(InConversation):
    for_customers = ["rate", "withdraw"]

    @extend_schema(request=FeedbackSerializer, responses=FeedbackSerializer)
    @action(detail=True, methods=["put"], url_path=f"{CHECKPOINT}/feedback")
    def rate(self, request: Request, pk: str, checkpoint: int) -> Response:
        conversation, wanted = self.get_object(), self.body(FeedbackSerializer)
        given = ratings.rate(conversation, checkpoint, by=self.member, **wanted)
        is_handed_over = self.get_object().handed_over
        return Response(FeedbackSerializer(vars(given) | {"hand_over": is_handed_over}).data)

    @extend_schema(responses={204: None})
    @rate.mapping.delete
    def withdraw(self, request: Request, pk: str, checkpoint: int) -> Response:
        feedback.withdraw(self.get_object(), checkpoint, by=self.member)
        return Response(status=204)
