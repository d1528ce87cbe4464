"""What a model gets of images and PDFs."""

import base64
import io
import json

import pytest
from PIL import Image

from agentstate import Agent, File, tool
from agentstate.testing import Harness
from tests.support.anthropic import Anthropic
from tests.support.files import paragraph, pdf, picture, scan, show, word
from tests.support.provider import Fails, Says, extends
from tests.support.traces import traces


@pytest.fixture
def using(user, load):
    def chat_with(model="openai-chat:gpt-4o", **options):
        return user.chat(load(Agent("seeing", model=model, **options)))

    return chat_with


def sent_files(request):
    parts = [p for m in request["messages"] if isinstance(m["content"], list) for p in m["content"]]
    urls = [p.get("image_url", {}).get("url") or p.get("file", {}).get("file_data") for p in parts]
    return [base64.b64decode(url.partition(",")[2]) for url in urls if url]


def test_it_sees_the_users_files_and_a_tools_and_none_is_in_the_database(
    using, provider, superuser, installed
):
    image, document, chart = picture(colour="teal"), pdf("Total: 59"), picture(colour="navy")

    @tool(effect="read")
    def draw() -> list:
        return ["Sales by month", File("chart.png", chart)]

    provider.script += [Says(calls=[("a", "draw", {})])]
    show(chat := using(tools=[draw]), a_png=image, b_pdf=document)
    first, second = provider.requests
    assert (sent_files(first), sent_files(second)) == ([image, document], [image, document, chart])
    assert (chat.results(), extends(second, first)) == ([("succeeded", "Sales by month")], True)
    assert traces(superuser, installed, base64.b64encode(image).decode()[:80]) == []


def test_claude_gets_blocks_of_its_own(using):
    with Anthropic() as server:
        show(using(server.model()), a_png=picture(), b_pdf=pdf("Total: 59"))
    blocks = server.requests[0]["messages"][0]["content"]
    assert [block["type"] for block in blocks] == ["text", "image", "document"]


@pytest.mark.parametrize(
    ("model", "document"),
    [
        ("openai-chat:some-local-model", pdf("Total: 59")),
        ("openai-chat:gpt-4o", pdf("Total: 59", password="")),
        ("openai-chat:gpt-4o", pdf("Total: 59", *["More"] * 30)),
        ("openai-chat:some-local-model", b"\xef\xbb\xbf\r\n" + pdf("Total: 59")),
    ],
    ids=["unknown model", "encrypted", "too long", "saved with a BOM"],
)
def test_a_pdf_that_cannot_go_whole_goes_as_text(using, provider, model, document):
    show(using(model), scan=document)
    (request,) = provider.requests
    assert (sent_files(request), "[Page 1]\nTotal: 59" in request["messages"][-1]["content"]) == (
        [],
        True,
    )


def test_a_long_pdf_is_read_on_with_a_tool(using, provider):
    chat = using(context_tokens=3000, memory_tokens=0)
    file = chat.upload("long.pdf", pdf(*["words " * 100] * 9, "The end"))
    provider.script += [
        Says(calls=[("a", "read_artifact", {"artifact_id": file["id"], "offset": 3000})])
    ]
    chat.say("Look", artifacts=[file["id"]])
    assert "read_artifact, at offset 3000" in provider.requests[0]["messages"][-1]["content"]
    assert "[Page 10]\nThe end" in chat.results()[0][1]


def test_files_that_the_provider_refuses_are_left_out_from_then_on(using, provider):
    blind = Fails(500, body={"error": {"message": "image input is not supported"}})
    provider.script += [Fails(400), blind]
    run = show(chat := using(), a_png=picture(), b_pdf=pdf("Total: 59"))
    assert (run["status"], chat.say("And?")["status"]) == ("completed", "completed")
    assert [len(sent_files(request)) for request in provider.requests] == [2, 1, 0, 0]
    assert "Total: 59" in json.dumps(provider.requests[2])
    assert extends(provider.requests[3], provider.requests[2])
    assert "a.png was not read. This model does not take the image." in chat.page()


@pytest.mark.parametrize(
    ("name", "content", "sentence"),
    [
        ("a_pdf", pdf("Secret", password="key"), "The PDF is locked with a password."),
        ("a_pdf", pdf("Cut")[:200], "The PDF is damaged."),
        ("a_png", picture((900, 900))[:300], "The image is damaged"),
        ("a_heic", b"\0\0\0\x18ftypheic" + bytes(range(200)), "or is not PNG, JPEG"),
        ("a_png", picture()[:16] + b"\0\1\0\0" * 2 + picture()[24:], "The image "),
    ],
    ids=["locked", "cut PDF", "cut image", "HEIC", "huge"],
)
def test_a_file_that_cannot_be_read_gets_a_sentence(using, provider, name, content, sentence):
    run = show(chat := using(), **{name: content})
    assert (run["status"], sent_files(provider.requests[0])) == ("completed", [])
    assert sentence in provider.requests[0]["messages"][-1]["content"]
    assert (chat.say("Well?")["status"], chat.page().count(sentence)) == ("completed", 1)


def test_a_photo_is_turned_upright_and_scaled_down(using, provider):
    (turned := Image.Exif())[0x0112] = 6
    show(using(), a_jpg=picture((4000, 2000), "JPEG", exif=turned), b_tif=picture(kind="TIFF"))
    images = [Image.open(io.BytesIO(content)) for content in sent_files(provider.requests[0])]
    assert [(image.format, image.size) for image in images] == [
        ("JPEG", (784, 1568)),
        ("JPEG", (40, 30)),
    ]


def test_a_scan_in_sixteen_bits_keeps_its_greys(using, provider):
    Image.new("I;16", (40, 30), 2**15).save(scan := io.BytesIO(), "TIFF")
    show(using(), a_tif=scan.getvalue())
    assert Image.open(io.BytesIO(*sent_files(provider.requests[0]))).getpixel((1, 1)) == (128,) * 3


def test_files_count_towards_the_context(using, provider):
    chat = using(context_tokens=5000, memory_tokens=0)
    large = {
        f"{colour}_png": picture((1200, 1200), colour=colour) for colour in ("red", "tan", "blue")
    }
    show(chat, **large)
    assert (len(sent_files(provider.requests[0])), "no room" in str(provider.requests[0])) == (
        2,
        True,
    )
    show(chat, last_png=picture())
    assert "running summary" in provider.requests[1]["messages"][0]["content"]
    assert sent_files(provider.requests[-1]) == [picture()]


def test_a_file_outlasts_a_crash_at_every_commit(bank):
    def step(turn):
        return f"{len(turn.read(turn.messages[0].attachments[0].id))} bytes"

    for chat in Harness().crashing(Agent("seeing", step=step)):
        chat.send("Look", files=[File("a.png", picture())])
        assert chat.messages[-1].content == f"{len(picture())} bytes"


def test_a_word_file_goes_as_its_text(using, provider):
    show(using(), lease_docx=word(paragraph("The notice period is 47 days.")))
    assert (
        "Its text:]\nThe notice period is 47 days."
        in provider.requests[0]["messages"][-1]["content"]
    )


@pytest.mark.slow
def test_a_scan_goes_as_pictures_or_else_both_are_told_which_pages_were_not_read(using, provider):
    document = scan("red", "blue")
    provider.script += [Fails(400), Says("Seen."), Fails(400), Says("Blind.")]
    show(seeing := using(), a_pdf=document)
    assert [[file[:2] for file in sent_files(request)] for request in provider.requests] == [
        [b"%P"],
        [b"\xff\xd8"] * 2,
    ]
    assert "note" not in seeing.messages()[-1]

    show(blind := using("openai-chat:some-local-model"), a_pdf=document)
    told = "The pictures on pages 1 to 2 were not read."
    assert (sent_files(provider.requests[-1]), told in str(provider.requests[-1])) == ([], True)
    assert f"a.pdf was read in part. {told}" in blind.page()


@pytest.mark.slow
def test_a_tool_that_reads_a_scan_says_so_and_shows_its_page(chat):
    file = chat.upload("a.pdf", scan("red"))["id"]
    chat.say([["read_artifact", {"artifact_id": file, "picture": page}] for page in (0, 1)])
    text, page = (message for message in chat.messages() if message["role"] == "tool")
    assert text["content"].endswith("The picture on page 1 was not read.]")
    assert page["artifacts"][0]["media_type"] == "image/jpeg"


def test_the_user_is_told_of_a_kind_of_file_that_cannot_be_read(using):
    show(chat := using(), a_mp3=bytes(range(256)))
    assert "a.mp3 was not read. Only Word" in chat.page()


def test_a_users_long_text_file_goes_whole(using, provider):
    show(using(), policy_md=b"Words. " * 1000 + b"The end")
    assert provider.requests[0]["messages"][-1]["content"].endswith("The end")
