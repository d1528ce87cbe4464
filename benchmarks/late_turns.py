"""A turn at message 400 against one at message 40, with memory on and a model that answers at once.

A model is sent the whole history, so its SDK's work grows with it. That part is timed apart, by
handing the same requests to pydantic-ai alone.
"""

import json
import statistics
import tempfile
import time
from itertools import cycle

from pydantic_ai import messages as wire
from pydantic_ai.direct import model_request_stream_sync
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.harness import report, spread, timed, users_texts
from benchmarks.servers import Responses
from tests.support.cluster import Cluster
from tests.support.provider import KEY, Provider, Says

SIZES, ROUNDS, TURNS = (40, 400), 5, 5


class Chat:
    def __init__(self, server, provider, size):
        self.server, self.provider, self.id = server, provider, server.start()
        self.texts = cycle(users_texts())
        for _ in range(size // 2 - TURNS // 2):
            self.turn()

    def turn(self):
        asked = {"model": "modelled", "input": next(self.texts), "conversation": self.id}
        assert json.load(self.server.post("/responses", asked))["status"] == "completed"

    def measure(self, model):
        """Milliseconds for a whole turn, and for the SDK and the stand-in alone."""
        whole = statistics.median(time.sleep(0.2) or timed(self.turn) for _ in range(TURNS))
        sent = [
            wire.ModelResponse([wire.TextPart(message["content"])])
            if message["role"] == "assistant"
            else wire.ModelRequest([wire.UserPromptPart(message["content"])])
            for message in self.provider.latest["messages"][1:]
        ]

        def ask():
            prepared = model.prepare_messages(sent, ModelRequestParameters())
            with model_request_stream_sync(model, prepared) as stream:
                list(stream)

        return whole, statistics.median(time.sleep(0.2) or timed(ask) for _ in range(TURNS))


def main():
    def reply(request):
        provider.latest = request
        return Says("That is noted, and here is the rest of the reply.")

    with tempfile.TemporaryDirectory() as folder, Provider(reply) as provider:
        settings = {"BANK": folder, **provider.environment}
        client = OpenAIProvider(base_url=settings["OPENAI_BASE_URL"], api_key=KEY)
        model = OpenAIChatModel("recorded", provider=client)
        with Cluster(folder, "--agents", "tests.support.agents", **settings) as cluster:
            rounds = []
            for number in range(ROUNDS):
                # A member each, since recall reads all of a member's other chats.
                names = [f"u{number}-{size}" for size in SIZES]
                for name in names:
                    cluster.member(name)
                servers = [Responses(cluster.port, "/v1", cluster.key(name)) for name in names]
                chats = [Chat(s, provider, size) for s, size in zip(servers, SIZES, strict=True)]
                time.sleep(2)  # For the embeddings.
                rounds.append([chat.measure(model) for chat in chats])
            assert "Traceback" not in cluster.output, cluster.output
    for name, part, target in [
        ("a whole turn", lambda whole, sdk: whole, None),
        ("    the SDK and the stand-in", lambda whole, sdk: sdk, None),
        ("    our own part", lambda whole, sdk: whole - sdk, 1.25),
    ]:
        early, late = ([part(*measured[side]) for measured in rounds] for side in (0, 1))
        ratios = [at_400 / at_40 for at_40, at_400 in zip(early, late, strict=True)]
        both = f"{statistics.median(late):.0f} ms against {statistics.median(early):.0f}"
        report(f"{name}: {both} {spread(ratios)}", statistics.median(ratios), at_most=target)


if __name__ == "__main__":
    main()
