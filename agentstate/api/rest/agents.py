from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import grants
from agentstate.accounts.models import KeyScope
from agentstate.api.base import Resource
from agentstate.memory import keeping, kept_memories
from agentstate.runtime.control import agent_access
from agentstate.runtime.definitions import access

MAX_HOLDERS = 1000
FOR_ADMINS = {"detail": True, "admins_see_all": True, "key_scope": KeyScope.ADMIN}


class AgentSerializer(serializers.Serializer):
    name = serializers.CharField()
    description = serializers.CharField()
    version = serializers.CharField()
    tools = serializers.ListField(child=serializers.CharField())


class Holders(serializers.Serializer):
    holders = serializers.ListField(
        child=serializers.CharField(max_length=200),
        allow_null=True,
        max_length=MAX_HOLDERS,
        help_text="Members' names, and groups' with ' (group)'. Null means everyone.",
    )


class AgentMemory(serializers.Serializer):
    kept = serializers.BooleanField(help_text="What it learns is recalled by no other agent.")


class AgentCustomers(serializers.Serializer):
    open = serializers.BooleanField(help_text="A customer's token that names no agents reaches it.")


class Agents(Resource):
    serializer_class = AgentSerializer
    for_customers = ["list"]
    filter_backends = []
    lookup_field, lookup_value_converter = "name", "str"

    def list(self, request: Request) -> Response:
        """The agents that you may use."""
        return self.page(AgentSerializer(access.open_to(self.member).values(), many=True).data)

    @extend_schema(responses=Holders)
    @action(url_path="access", **FOR_ADMINS)  # type: ignore[arg-type]
    def holders(self, request: Request, name: str) -> Response:
        held = agent_access.holders_of(self._administered(name), by=self.member)
        return Response({"holders": held and [*map(grants.name_of, held)]})

    @extend_schema(request=Holders, responses=Holders)
    @holders.mapping.put
    def set_holders(self, request: Request, name: str) -> Response:
        agent, named = self._administered(name), self.body(Holders)["holders"]
        agent_access.set_holders(agent, named and [*map(grants.named, named)], by=self.member)
        return self.holders(request, name)

    @extend_schema(responses=AgentMemory)
    @action(**FOR_ADMINS)  # type: ignore[arg-type]
    def memory(self, request: Request, name: str) -> Response:
        kept_to = keeping.of(self.member.organisation_id, self._administered(name))
        return Response({"kept": bool(kept_to)})

    @extend_schema(request=AgentMemory, responses=AgentMemory)
    @memory.mapping.put
    def set_memory(self, request: Request, name: str) -> Response:
        agent = self._administered(name)
        kept_memories.change(agent, kept=self.body(AgentMemory)["kept"], by=self.member)
        return self.memory(request, name)

    @extend_schema(responses=AgentCustomers)
    @action(**FOR_ADMINS)  # type: ignore[arg-type]
    def customers(self, request: Request, name: str) -> Response:
        return Response(
            {"open": self._administered(name) in self.member.organisation.customer_agents}
        )

    @extend_schema(request=AgentCustomers, responses=AgentCustomers)
    @customers.mapping.put
    def set_customers(self, request: Request, name: str) -> Response:
        agent, wanted = self._administered(name), self.body(AgentCustomers)
        agent_access.set_open_to_customers(agent, wanted["open"], by=self.member)
        return Response(wanted)

    def _administered(self, name: str) -> str:
        self.member.require_admin()
        return self.found(access.in_organisation(self.member).get(name), name).name
