"""The TypeScript in docs/reference/ledger-protocol.md compiles, and does what that page says."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support.cluster import eventually, examples_in, missing
from tests.support.serving import CLIENTS, worker

pytestmark = pytest.mark.slow

PRELUDE = """
declare const process: { argv: string[] };
const [url, key, behaviour] = process.argv.slice(2);
async function pay(order: string, idempotencyKey: string) {
  console.log("paying");
  if (behaviour === "slow") await pause(7);
  if (behaviour === "declined") throw new DidNotHappen("Declined.");
  if (behaviour === "cut off") throw new TypeError("fetch failed");
  return `Paid ${order} as ${idempotencyKey}`;
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not (compiler := CLIENTS / "node_modules/.bin/tsc").exists():
        missing("The JavaScript clients are not installed. Install Node.js, and run bin/clients.")
    library, use = examples_in("docs/reference/ledger-protocol.md", "ts")
    source = tmp_path_factory.mktemp("ledger") / "example.mts"
    source.write_text(f"{library}{PRELUDE}{use}console.log(receipt);")
    options = ["--strict", "--target", "es2022", "--module", "nodenext"]
    done = subprocess.run([compiler, *options, source], capture_output=True, cwd=source.parent)
    assert done.returncode == 0, done.stdout
    return source.with_suffix(".mjs")


@pytest.fixture
def refund(program, served, team, user, reviewer):
    def run(behaviour="", *, is_reviewed=True):
        command = ["node", program, served, user.key, behaviour]
        with ThreadPoolExecutor() as threads:
            running = threads.submit(subprocess.run, command, capture_output=True, text=True)
            if is_reviewed:
                reviewer.decide(eventually(reviewer.pending)[0])
        return running.result().stdout.splitlines(), running.result().stderr

    with worker(team):
        yield run


def test_heartbeats_hold_a_call_and_a_repeat_gets_its_result(refund, user, monkeypatch):
    monkeypatch.setattr("agentstate.runtime.engine.remote.HOLD", timedelta(seconds=5))
    lines, errors = refund("slow")
    (call,) = user.all("calls/")
    receipt = f"Paid 1042 as {call['idempotency_key']}"
    assert (lines, errors, call["status"]) == (["paying", receipt], "", "succeeded")
    assert refund(is_reviewed=False) == ([receipt], "")


def test_a_refusal_may_be_tried_again_but_not_a_doubt(refund, user):
    assert refund("declined")[0] == refund("cut off")[0] == ["paying"]
    lines, errors = refund(is_reviewed=False)
    assert (lines, "Error: unknown" in errors) == ([], True)
    assert [call["status"] for call in user.all("calls/")] == ["unknown", "failed"]
