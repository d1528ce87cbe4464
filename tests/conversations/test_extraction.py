"""What is read of each kind of file, and that nothing is left out without a word."""

import io
from datetime import date
from zipfile import ZipFile

import pptx
import pytest
import xlsxwriter
from PIL import Image

from agentstate.conversations.extraction import files, images
from agentstate.conversations.extraction.extracts import MAX_TEXT, Unreadable
from tests.support.cluster import CASES, missing
from tests.support.files import drawn_pdf, paragraph, picture, scan, word, zipped

pytestmark = pytest.mark.slow


def case(name):
    if not (path := CASES / "files" / name).exists():
        missing(f"{path} is missing; set SHARED_DATA.")
    return path.read_bytes()


def test_word_keeps_its_headings_tables_forms_footers_and_comments():
    rows = [("Room", "Rent"), ("Attic", "410")]
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    table = f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"
    choice = '<w:result w:val="1"/><w:listEntry w:val="Cash"/><w:listEntry w:val="Card"/>'
    field = f'<w:ffData><w:name w:val="paid_by"/><w:ddList>{choice}</w:ddList></w:ffData>'
    form = f'<w:p><w:r><w:fldChar w:fldCharType="begin">{field}</w:fldChar></w:r></w:p>'
    content = word(
        *[paragraph("Rents", "Heading1"), table, form],
        footer1=paragraph("Valid until May"),
        comments=paragraph("Too cheap"),
    )
    assert (extract := files.extract("misnamed.bin", content)).text == (
        "# Rents\n\n| Room | Rent |\n| --- | --- |\n| Attic | 410 |\n\n"
        "# Headers and footers\n\nValid until May\n\n# Comments\n\nToo cheap\n\n"
        "# Form fields\n\n[Form field paid_by: Card]"
    )
    assert extract.not_read() == ""


def test_a_workbook_has_a_table_for_each_sheet_and_tells_of_its_charts():
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "d/m/yy"}) as workbook:
        sheet = workbook.add_worksheet("Rates")
        sheet.write_row("A1", ["Rates for 2026"])
        sheet.write_row("A3", ["From", "Rate", "Kind"])
        sheet.write_row("A4", [date(2026, 2, 1), 140, "a|b"])
        sheet.write_comment("B4", "Without breakfast")
        (chart := workbook.add_chart({"type": "bar"})).add_series({"values": "=Rates!$B$4"})
        sheet.insert_chart("E1", chart)
        (hidden := workbook.add_worksheet("Old")).hide()
        hidden.write_formula("A1", "=0.1+0.2", None, 0.1 + 0.2)
    assert (extract := files.extract("a.xlsx", file.getvalue())).text == (
        "# Rates\n\nRates for 2026\n\n| From | Rate | Kind |\n| --- | --- | --- |\n"
        "| 2026-02-01 | 140 | a\\|b |\n\n# Old (a hidden sheet)\n\n| 0.3 |\n| --- |\n\n"
        "# Comments\n\nWithout breakfast"
    )
    assert extract.not_read() == "The charts, drawings and embedded files in it were not read."


FORMATTED = [
    (0.15, "0%", "15%"),
    (0.07256, "0.0%", "7.256%"),
    (15, '0"%"', "15%"),
    (-0.05, "+0%;-0%", "-5%"),
    (1234.5, "#,##0.00\\ [$€-407]", "1234.5 €"),
    (1234.5, "[$-409][$CHF]\\ #,##0", "CHF 1234.5"),
    (-20, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$-20"),
    (-20, "0;[Red]0", "-20"),
    (-20, "0;;", "-20"),
    (12, 'General" days; net"', "12 days; net"),
    (74500, '#,##0,"k"', "74.5k"),
    (74500, '[>=1000000]0,,"M";0,"k"', "74500"),
    (501, "00000", "00501"),
    (12345678, "000\\-00\\-0000", "012345678"),
    (1.5, "# ?/?", "1.5"),
    (1500, "0.00E+00", "1500"),
    (42, "@", "42"),
]


def workbook_of_numbers():
    with xlsxwriter.Workbook(file := io.BytesIO()) as workbook:
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet()
        for row, (number, code, _) in enumerate(FORMATTED, start=2):
            sheet.write(row, 3, number, workbook.add_format({"num_format": code}))
        sheet.write_formula("D30", "=1/0", None, "#DIV/0!")
    return file.getvalue()


def test_a_number_keeps_what_its_format_says_of_it():
    extract = files.extract("a.xlsx", workbook_of_numbers())
    cells = [line.strip("| ") for line in extract.text.splitlines()[2:] if line != "| --- |"]
    assert cells == [*(shown for _, _, shown in FORMATTED), "#DIV/0!"]
    assert extract.not_read() == ""


def test_formats_that_cannot_be_read_are_told_of():
    package = ZipFile(io.BytesIO(workbook_of_numbers()))
    parts = {name: package.read(name) for name in package.namelist()}
    parts["xl/styles.xml"] = parts["xl/styles.xml"].replace(b'"gray125"', b'"unheard-of"')
    extract = files.extract("a.xlsx", zipped(parts))
    assert "| 0.15 |" in extract.text
    assert extract.not_read().startswith("The formats of its numbers, such as percent signs")


def test_slides_are_pages_with_their_notes_and_pictures():
    deck = pptx.Presentation()
    for title in ("Plan", "Costs"):
        (slide := deck.slides.add_slide(deck.slide_layouts[5])).shapes.title.text = title
    slide.notes_slide.notes_text_frame.text = "Say 12%"
    slide.shapes.add_picture(io.BytesIO(chart := picture((400, 300))), 0, 0)
    deck.save(file := io.BytesIO())
    extract = files.extract("a.pptx", file.getvalue())
    assert [(s.page, "# Costs" in s.text, "Say 12%" in s.text) for s in extract.sections] == [
        (1, False, False),
        (2, True, True),
    ]
    assert (extract.not_read(), extract.not_read(1)) == ("Picture 1 was not read.", "")
    assert files.pictures("a.pptx", file.getvalue(), [1]) == [chart]


def test_html_in_an_old_encoding_gives_its_text_and_its_forms():
    page = """<style>p {}</style><h2>Frais de déplacement</h2><script>steal()</script>
    <p>Les dépenses sont remboursées à la fin du mois, après vérification.</p>
    <input name=city value=Nîmes> <input type=checkbox name=paid> <input type=hidden value=x>
    <select name=class><option>First<option selected>Second</select>"""
    text = files.extract(
        "a.htm", page.replace("<option sel", "</option><option sel").encode("cp1252")
    ).text
    assert " ".join(text.split()) == (
        "## Frais de déplacement Les dépenses sont remboursées à la fin du mois, après "
        "vérification. [Form field city: Nîmes] [Form field paid: not ticked] "
        "[Form field class: Second]"
    )


@pytest.mark.parametrize("is_ruled", [True, False])
def test_a_pdf_keeps_its_headings_and_its_tables_empty_cells(is_ruled):
    def at(x, y, text, size=11):
        return f"BT /F1 {size} Tf {x} {y} Td ({text}) Tj ET "

    rows = [["City", "Hotel", "Meals"], ["Oslo", "", "60"], ["Rome", "140", ""]]
    drawn = at(72, 780, "Limits", 20) + at(72, 750, "These hold for every trip abroad.")
    for y, row in zip((700, 680, 660), rows, strict=True):
        for x, cell in zip((72, 172, 272), row, strict=True):
            drawn += at(x, y, cell) + (f"{x - 4} {y - 6} 100 20 re S " if is_ruled else "")
    assert files.extract("a.pdf", drawn_pdf(drawn)).text == (
        "[Page 1]\n# Limits\n\nThese hold for every trip abroad.\n\n| City | Hotel | Meals |\n"
        "| --- | --- | --- |\n| Oslo |  | 60 |\n| Rome | 140 |  |"
    )


def test_pages_that_are_pictures_are_named_and_can_be_drawn():
    extract = files.extract("a.pdf", content := scan("red", "blue", "green"))
    assert extract.not_read() == "The pictures on pages 1 to 3 were not read."
    assert extract.not_read(2) == "The picture on page 3 was not read."
    (second,) = files.pictures("a.pdf", content, [2])
    assert Image.open(io.BytesIO(second)).getpixel((50, 50)) == pytest.approx((0, 0, 255), abs=5)
    with pytest.raises(Unreadable, match="It has no page 4"):
        files.pictures("a.pdf", content, [4])


def test_the_files_that_people_brought():
    assert "47 days" in files.extract("", case("lease.docx")).text
    form = files.extract("", case("form_checkboxes.pdf")).text
    assert "injured: ticked]" in form
    assert "police_called: not ticked]" in form
    stamped = files.extract("", case("stamped_scan.pdf"))
    assert stamped.not_read() == "The picture on page 1 was not read."
    assert Image.open(io.BytesIO(images.read(case("bad_profile.png")).content)).load()


@pytest.mark.parametrize(
    ("name", "content", "sentence"),
    [
        ("a.docx", word(paragraph("Cut"))[:90], "The file is damaged"),
        ("a.docx", word(paragraph("R&D pays"), paragraph("1 < 2")), "The file is damaged"),
        ("a.doc", b"\xd0\xcf\x11\xe0" + bytes(600), "Save it as .docx"),
        ("a.mp3", bytes(range(256)) * 9, "Only Word, Excel"),
    ],
    ids=["cut", "broken XML", "Word 97", "sound"],
)
def test_what_cannot_be_read_gets_a_sentence(name, content, sentence):
    with pytest.raises(Unreadable, match=sentence):
        files.extract(name, content)


def test_a_small_file_that_needs_all_memory_harms_only_its_own_process():
    with xlsxwriter.Workbook(file := io.BytesIO()) as workbook:
        (sheet := workbook.add_worksheet()).write("A1", 1)
        sheet.write("XFD1048576", 2)
    nested = zipped({"word/document.xml": "<a>" + "<b/>" * 30_000_000 + "</a>"})
    with pytest.raises(Unreadable, match="more than 1 GiB of memory"):
        files.extract("a.docx", nested)
    with pytest.raises(Unreadable, match="Sheet1 is too large"):
        files.extract("a.xlsx", file.getvalue())


def test_text_past_the_limit_is_said_to_be_left_out():
    extract = files.extract("a.txt", b"word " * MAX_TEXT)
    assert len(extract.text) == MAX_TEXT
    assert extract.not_read() == "What follows its first 4,000,000 characters was not read."
