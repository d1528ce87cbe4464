"""A bank's gateway that answers with an error, and the libraries that people call one with."""

import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import requests
import urllib3


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        """The path begins with the status to answer."""
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(int(self.path.split("/")[1]))
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_PUT = do_POST


@contextmanager
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_httpx(url):
    httpx.post(url).raise_for_status()


def with_requests(url):
    requests.post(url).raise_for_status()


def with_urllib(url):
    urllib.request.urlopen(url, b"")


def with_urllib3(url):
    retries = urllib3.Retry(0, status_forcelist=range(400, 600), allowed_methods=None)
    urllib3.request("POST", url, retries=retries)


def with_openai(url):
    import openai

    openai.OpenAI(base_url=url, api_key="k", max_retries=0).post("/pay", cast_to=str)


def with_anthropic(url):
    import anthropic

    anthropic.Anthropic(base_url=url, api_key="k", max_retries=0).post("/pay", cast_to=str)


def with_boto3(url):
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": "k", "aws_secret_access_key": "k", "region_name": "us-east-1"}
    config = Config(retries={"total_max_attempts": 1})
    boto3.client("sqs", endpoint_url=url, config=config, **keys).send_message(
        QueueUrl=url, MessageBody="pay"
    )


def with_an_error_of_its_own(url):
    try:
        with_requests(url)
    except requests.HTTPError as error:
        raise ValueError("The payment failed.") from error


LIBRARIES = [
    *[with_httpx, with_requests, with_urllib, with_urllib3],
    *[with_openai, with_anthropic, with_boto3, with_an_error_of_its_own],
]


def with_grpc(status):
    import grpc

    def abort(request, context):
        context.abort(grpc.StatusCode[status], "No.")

    methods = {"Pay": grpc.unary_unary_rpc_method_handler(abort)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("B", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            channel.unary_unary("/B/Pay")(b"", timeout=20)
    finally:
        with suppress(RuntimeError):
            server.stop(None).wait()
