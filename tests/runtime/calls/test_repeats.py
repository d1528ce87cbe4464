"""Promise 2 with no crash at all: a tool that may have acted is not simply called again."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agentstate import Agent, Call, CallFailed, DidNotHappen, ToolContext, tool
from agentstate.core.leases import LeaseLost
from agentstate.runtime.engine import leases, remote
from agentstate.runtime.privacy import retention
from tests.support import gateways
from tests.support.provider import Says

PAY = ["pay", {"order": "1"}]


@pytest.fixture(scope="module")
def gateway():
    with gateways.gateway() as url:
        yield url


class TestErrorsThatLeaveDoubt:
    @pytest.fixture
    def outcome_of(self, user, hooks):
        def pay_and(fail):
            hooks["pay"] = fail
            (chat := user.chat()).say([PAY])
            return chat.calls()[0]["status"]

        return pay_and

    @pytest.mark.parametrize("library", gateways.LIBRARIES)
    def test_a_5xx_or_a_408_is_unknown_and_a_refusal_is_not(self, outcome_of, gateway, library):
        found = [outcome_of(partial(library, f"{gateway}/{n}")) for n in (504, 500, 408, 402)]
        assert found == ["unknown", "unknown", "unknown", "failed"]

    def test_grpcs_deadline_and_unavailable_are_unknown_and_a_refusal_is_not(self, outcome_of):
        statuses = ["DEADLINE_EXCEEDED", "UNAVAILABLE", "INVALID_ARGUMENT"]
        found = [outcome_of(partial(gateways.with_grpc, status)) for status in statuses]
        assert found == ["unknown", "unknown", "failed"]

    def test_a_tool_that_knows_better_can_say_so(self, outcome_of, gateway):
        def declined():
            try:
                gateways.with_httpx(f"{gateway}/503")
            except Exception as error:
                raise DidNotHappen("This bank refuses with a 503.") from error

        assert outcome_of(declined) == "failed"

    def test_a_model_that_would_call_again_after_a_504_pays_once(
        self, user, provider, hooks, bank, gateway
    ):
        hooks["pay"] = partial(gateways.with_httpx, f"{gateway}/504")
        provider.script += [Says(calls=[(name, *PAY)]) for name in "abc"]
        assert user.chat("modelled").say("Pay")["status"] == "needs_attention"
        assert bank.payments == [("1", "59")]


class TestAfterAFailure:
    @pytest.fixture
    def tripped(self, hooks):
        """The tool pays, and then cannot read the answer."""
        hooks["pay"] = lambda: {}["receipt"]

    @pytest.mark.parametrize(("decision", "payments"), [("approve", 2), ("reject", 1)])
    def test_the_model_calls_again_and_the_user_is_asked(
        self, team, user, provider, bank, tripped, decision, payments
    ):
        provider.script += [Says(calls=[(name, *PAY)]) for name in "ab"]
        run = (chat := user.chat("modelled")).say("Pay")
        assert (run["status"], len(bank.payments)) == ("waiting", 1)
        assert "may have taken effect anyway" in chat.page()
        user.decide(user.pending()[0], decision)
        team.work()
        assert (chat.run(run)["status"], len(bank.payments)) == ("completed", payments)

    def test_so_is_a_repeat_in_the_same_message_however_it_is_spelt(self, chat, bank, tripped):
        run = chat.say([PAY, ["pay", {"order": "1", "amount": "59.00"}]])
        assert (run["status"], len(bank.payments)) == ("waiting", 1)

    def test_a_confirmation_covers_one_repeat(self, team, user, chat, hooks, bank, tripped):
        chat.say([PAY] * 3)
        hooks["pay"] = lambda: 1 / 0
        user.decide(user.pending()[0])
        team.work()
        assert (len(bank.payments), len(user.pending())) == (2, 1)

    @pytest.mark.parametrize("action", ["regenerate", "resume"])
    def test_going_back_does_not_get_round_it(self, chat, bank, tripped, action):
        chat.say([PAY])
        chat.at(chat.messages()[action == "regenerate"], action)
        assert (len(bank.payments), len(chat.person.pending())) == (1, 1)

    @pytest.mark.parametrize("then", [lambda: None, lambda: {}["receipt"]])
    def test_nor_does_the_erasure_of_the_guest_who_paid(self, team, admin, chat, hooks, bank, then):
        hooks["pay"] = then
        chat.say("Hello")
        chat.share(guest := team.add("user"), "take_part")
        guest.post(f"{chat.path}messages/", content=json.dumps([PAY]))
        team.work()
        assert admin.request("POST", f"members/{guest.name}/erasure/").status_code == 204

        chat.person.post(f"{chat.path}branches/", checkpoint=chat.messages()[1]["checkpoint"])
        assert (chat.say([PAY])["status"], len(bank.payments)) == ("waiting", 1)
        assert "details were erased" in chat.page()
        chat.person.decide(chat.person.pending()[0])
        team.work()
        assert len(bank.payments) == 2

    def test_a_hosted_graph_is_asked_too(self, user, load, bank, tripped):
        from tests.support import graphs

        def insist(state):
            for _ in range(2):
                with contextlib.suppress(CallFailed):
                    graphs.pay(order="1")

        agent = Agent("insisting", graph=graphs.chain(insist), tools=[graphs.pay])
        assert user.chat(load(agent)).say("Pay")["status"] == "waiting"
        assert len(bank.payments) == 1

    def test_did_not_happen_and_other_arguments_need_no_confirmation(self, chat, hooks):
        def decline():
            hooks["pay"] = lambda: 1 / 0
            raise DidNotHappen

        hooks["pay"] = decline
        assert chat.say([PAY, PAY, ["pay", {"order": "2"}]])["status"] == "completed"

    def test_a_user_who_has_seen_the_failure_and_asks_again_has_confirmed(self, chat, tripped):
        chat.say([PAY])
        assert chat.say([PAY])["status"] == "completed"

    def test_an_idempotent_call_is_repeated_under_the_failed_ones_key(self, chat, bank, tripped):
        chat.say([["pay_by_key", {"order": "1"}]] * 3)
        failed, repeat, another = (key for _, _, key in bank.entries)
        assert failed == repeat != another


def generator(done):
    yield "packing"
    done.append(1)
    yield "shipped"


async def async_generator(done):
    yield "packing"
    await asyncio.sleep(0)
    done.append(1)
    yield "shipped"


async def coroutine(done):
    done.append(1)
    return ["packing", "shipped"]


async def coroutine_that_forgets_to_await(done):
    return coroutine(done)


def lazy_map(done):
    return map(str, generator(done))


def future(done):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(lambda: list(generator(done)))


class TestWorkThatIsReturnedUndone:
    @pytest.fixture
    def result_of(self, user, load):
        def run(function):
            def step(turn):
                return Call("ship") if turn.last.role == "user" else "Done."

            agent = Agent("shipper", step=step, tools=[tool(name="ship")(function)])
            (chat := user.chat(load(agent))).say("Go")
            return chat.results()[0]

        return run

    @pytest.mark.parametrize(
        "work", [generator, async_generator, coroutine_that_forgets_to_await, lazy_map, future]
    )
    def test_it_is_run_to_its_end(self, result_of, work):
        done = []
        assert result_of(lambda: work(done)) == ("succeeded", '["packing","shipped"]')
        assert done == [1]

    def test_a_generator_that_raises_has_failed(self, result_of):
        def ship(ctx: ToolContext):
            yield "packing"
            raise ValueError("Out of stock")

        assert result_of(ship) == ("failed", "ValueError: Out of stock")

    def test_a_context_manager_is_no_result(self, result_of):
        outcome, content = result_of(lambda: contextlib.contextmanager(generator)([]))
        assert (outcome, "nothing enters" in content) == ("failed", True)


class TestAProgramsCalls:
    def start(self, person, attempt, approval=None, **arguments):
        body = {"tool": "pay", "arguments": arguments, "attempt": attempt, "approval": approval}
        return person.request("POST", "calls/", body, {"Idempotency-Key": "order-1"})

    @pytest.mark.parametrize(
        ("decision", "answer"), [("approve", (True, "started")), ("reject", (False, "rejected"))]
    )
    def test_a_decision_is_heard_even_while_a_worker_looks_at_it(
        self, user, admin, decision, answer
    ):
        call = self.start(user, "first", approval={}).json()
        admin.decide(admin.pending()[0], decision)
        with leases.claimed(call["run"]) as lease:
            again = self.start(user, "second", approval={}).json()
            assert (again["yours"], again["status"]) == answer
            with pytest.raises(LeaseLost):
                remote.check_on(lease)

    @pytest.mark.parametrize("by", ["retention", "its owner"])
    def test_a_key_stays_spent_when_its_conversation_is_deleted(
        self, team, user, admin, travel, by
    ):
        call = self.start(user, "first", amount=5).json()
        user.post(f"calls/{call['id']}/result/", attempt="first", result='"Receipt 7"')
        if by == "retention":
            admin.put("organisation/retention/", delete_after_seconds=86_400)
            travel(days=2)
            retention.enforce(team.organisation.pk)
        else:
            user.request("DELETE", f"conversations/{call['conversation']}/")
        assert user.all("calls/") == []

        again = self.start(user, "second", amount=5).json()
        assert (again["yours"], again["status"]) == (False, "succeeded")
        assert (again["id"], again["result"]) == (call["id"], '"Receipt 7"')
        assert self.start(user, "third", amount=6).status_code == 409
        assert user.all("calls/") == []


class TestIdempotencyKeys:
    def post(self, person, path, **body):
        return person.request("POST", path, body, {"Idempotency-Key": "k"}).status_code

    def test_a_key_covers_a_messages_files(self, user, chat):
        small, other = (chat.upload("invoice.txt", text)["id"] for text in (b"$5", b"$500"))
        statuses = [
            self.post(user, f"{chat.path}messages/", content="Pay this", artifacts=files)
            for files in ([small], [small], [other], [], [small, other])
        ]
        assert statuses == [202, 202, 409, 409, 409]

    def test_a_page_that_sends_its_file_again_sends_one_message(self, user, chat):
        def send(content):
            form = {"content": "Pay", "key": "k", "files": SimpleUploadedFile("a.txt", content)}
            return user.browser.post(f"/chats/{chat.id}/send/", form).status_code

        assert [send(b"$5") < 400, send(b"$5") < 400, send(b"$500")] == [True, True, 409]
        assert len(chat.messages()) == 1

    def test_a_key_covers_the_sender_the_branch_and_the_agent(self, team, user, chat):
        chat.say("Hello")
        chat.share(guest := team.add("user"), "take_part")
        chat.fork(chat.messages()[1])
        path, sent = f"{chat.path}messages/", {"content": "Go", "branch": 1}
        assert self.post(user, path, **sent) == 202
        assert self.post(guest, path, **sent) == 409
        assert self.post(user, path, **sent | {"branch": 2}) == 409
        assert self.post(user, path, **sent | {"agent": "reciter"}) == 409

    def test_a_key_covers_what_is_resent_or_resumed(self, user, chat):
        chat.say("Hello")
        first, reply = (
            f"{chat.path}checkpoints/{message['checkpoint']}/" for message in chat.messages()
        )
        statuses = [
            self.post(user, f"{first}resend/", content="Hi"),
            self.post(user, f"{first}resend/", content="Hi"),
            self.post(user, f"{first}resend/", content="Bye"),
            self.post(user, f"{reply}regenerate/"),
            self.post(user, f"{reply}resume/"),
        ]
        assert statuses == [202, 202, 409, 409, 409]

    def test_a_key_covers_what_is_asked_through_v1(self, user):
        statuses = [
            self.post(user, "/v1/responses", model="scripted", input=text, background=True)
            for text in ("One", "One", "Two")
        ]
        assert statuses == [200, 200, 409]

    def test_a_key_does_not_give_a_lasting_chat_to_someone_who_asks_for_a_private_one(self, user):
        assert self.post(user, "conversations/", agent="scripted") == 201
        assert self.post(user, "conversations/", agent="scripted", private=True) == 409
