"""A real S3-compatible server on loopback: conda-forge's SeaweedFS."""

import json
import subprocess
from contextlib import contextmanager, suppress

import boto3
import botocore

from agentstate.server.embedded import programs
from agentstate.server.embedded.service import HOST, is_free
from tests.support.cluster import eventually


@contextmanager
def s3_server(folder, bucket):
    """Gives a client, and the environment that leads to the server."""
    weed = programs.installed("seaweedfs", ["seaweedfs"]) / "bin/weed"
    key = {"accessKey": "test", "secretKey": "test-secret"}
    identity = {"name": "test", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    # Parts of it look for each other at their port plus 10,000.
    pairs = (port for port in range(19000, 22000) if is_free(port) and is_free(port + 10_000))
    ports = dict(zip(["master", "volume", "filer", "s3"], pairs, strict=False))
    command = [
        *[weed, "server", "-s3", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"],
        *[f"-dir={folder}", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"],
        *["-master.volumeSizeLimitMB=16", "-volume.max=50"],
        *(f"-{part}.port={port}" for part, port in ports.items()),
    ]
    url = f"http://{HOST}:{ports['s3']}"
    once = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=5)
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=key["accessKey"],
        aws_secret_access_key=key["secretKey"],
        config=once,
    )

    def takes_files():
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            with suppress(
                client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou
            ):
                client.create_bucket(Bucket=bucket)
            return client.put_object(Bucket=bucket, Key="probe", Body=b"x")

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as server:
        try:
            eventually(takes_files, 90, 0.5)
            yield (
                client,
                {
                    "AWS_ENDPOINT_URL": url,
                    "AWS_ACCESS_KEY_ID": key["accessKey"],
                    "AWS_SECRET_ACCESS_KEY": key["secretKey"],
                    "AWS_DEFAULT_REGION": "us-east-1",
                },
            )
        finally:
            server.kill()
