"""The manual's page, served from another origin, in Chromium."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.browser import send
from tests.support.cluster import Api, Cluster, examples_in

(PAGE,) = examples_in("docs/guides/customers.md", "html")


@contextmanager
def shop(files):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(files.get(self.path, str)().encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_page_has_at_most_30_lines():
    assert len(PAGE.splitlines()) <= 30


@pytest.mark.slow
def test_a_customer_chats_from_a_listed_origin_and_from_no_other(tmp_path, demo_data, browser):
    files = {}
    with shop(files) as listed, shop(files) as other:
        options = ["--agents", "tests.support.agents", "--demo"]
        with Cluster(
            tmp_path, *options, copy_of=demo_data, AGENTSTATE_CORS_ORIGINS=listed
        ) as cluster:
            service = Api(cluster.url, cluster.run("key", "demo-admin", "--service").stdout.strip())
            html = PAGE.replace("https://agents.example.com", cluster.url)
            files["/"] = lambda: html.replace('model: "assistant"', 'model: "scripted"')
            files["/token"] = lambda: service.write(
                "tokens/", external_id="ana", agents=["scripted"]
            )["token"]

            page = browser.open(cluster)
            page.goto(listed)
            for words in ("Hello", "<b>Again</b>"):
                send(page, words)
                expect(page.get_by_role("log")).to_contain_text(f"You said: {words}")
            (chat,) = Api(cluster.url, files["/token"]()).all("conversations/")
            assert chat["owner"].startswith("ana:")

            page.goto(other)
            send(page, "From elsewhere")
            expect(page.get_by_role("log")).to_contain_text("to fetch")
            assert len(cluster.api("demo-admin").all("runs/")) == 2
