"""Signed-in users who chat as the page does, with no browser, and a model that answers at once."""

import asyncio
import re
import time
from urllib.parse import urlencode

import httpx

from tests.support.provider import Provider, Says

_SIGN_IN = """
from django.conf import settings
from django.test import Client
from agentstate.accounts import members, scope
from agentstate.conversations import library
from agentstate.memory import memories
for number in range({users}):
    with scope.everywhere():
        organisation = members.ensure_organisation()
        member = members.add_member(organisation, f"{prefix}{{number}}", role="user", password=None)
        (client := Client()).force_login(member)
        chats = [library.start(member, agent="modelled").pk for _ in range({chats})]
    for fact in ("I prefer an aisle seat.", "I am a gold member.", "I fly from Boston."):
        memories.remember(fact, by=member)
    print("user", client.cookies[settings.SESSION_COOKIE_NAME].value, *chats)
"""


class InstantModel(Provider):
    def __init__(self):
        self.asked_at = []
        super().__init__(self._reply)

    @property
    def next_word(self):
        return f"Reply{len(self.asked_at) + 1}x"

    def _reply(self, request):
        word = self.next_word
        self.asked_at.append(time.perf_counter())
        return Says(f"{word} is here, and this is the rest of it.")


def sign_in(cluster, users, chats, prefix="u"):
    """Each has that many chats, and three memories."""
    script = _SIGN_IN.format(users=users, chats=chats, prefix=prefix)
    lines = cluster.run("shell", "--no-imports", "-c", script).stdout.splitlines()
    return [User(cluster.url, *line.split()[1:]) for line in lines if line.startswith("user ")]


async def turns(users, model, texts, stack, *, pause=0.3):
    """When each message was sent, the model was asked, and the page had the first word.

    Three turns in each chat, so that there is a history to read and earlier chats to recall.
    """
    for user in users:
        for chat in user.chats[:4]:
            await user.open(chat)
            reader = await user.listen(chat, stack)
            for _ in range(3):
                await asyncio.sleep(pause)
                word, sent = model.next_word.encode(), time.perf_counter()
                sending = asyncio.create_task(user.send(chat, next(texts)))
                await reader.readuntil(word)
                yield sent, model.asked_at[-1], time.perf_counter()
                await sending


class User:
    def __init__(self, url, session, *chats):
        self.url, self.session, self.chats = httpx.URL(url), session, chats
        self.http = httpx.AsyncClient(
            base_url=url,
            cookies={"agentstate_session": session},
            timeout=60,
            trust_env=False,
            verify=False,
        )

    async def open(self, chat):
        page = (await self.http.get(f"/chats/{chat}/")).raise_for_status()
        self.token = re.search('data-csrf="(.*?)"', page.text)[1]

    async def send(self, chat, text):
        """On a bare socket, as `listen` is, so that this process takes little of the machine."""
        reader, writer = await asyncio.open_connection(self.url.host, self.url.port)
        body = urlencode({"content": text})
        headers = {
            "Host": self.url.host,
            "Cookie": "; ".join(
                f"{cookie.name}={cookie.value}" for cookie in self.http.cookies.jar
            ),
            "X-CSRFToken": self.token,
            "HX-Request": "true",
            "Content-Type": "application/x-www-form-urlencoded",
            "Content-Length": len(body),
            "Connection": "close",
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        writer.write(f"POST /chats/{chat}/send/ HTTP/1.1\r\n{lines}\r\n{body}".encode())
        answer = await reader.read()
        writer.close()
        assert answer.startswith(b"HTTP/1.1 20"), answer[:500]

    async def listen(self, chat, stack):
        reader, writer = await asyncio.open_connection(self.url.host, self.url.port, limit=2**22)
        stack.callback(writer.close)
        writer.write(
            f"GET /chats/{chat}/events/ HTTP/1.1\r\nHost: {self.url.host}\r\n"
            f"Cookie: agentstate_session={self.session}\r\n\r\n".encode()
        )
        assert b" 200 " in await reader.readline()
        await reader.readuntil(b"id: ")
        return reader
