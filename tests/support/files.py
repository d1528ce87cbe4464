"""Images and PDFs, whole and otherwise."""

import io
import zipfile

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def picture(size=(40, 30), kind="PNG", colour="red", **options):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pdf(*pages, password=None):
    """With the password "", it is encrypted but opens."""
    content = as_pdf(*([text] for text in pages))
    if password is None:
        return content
    writer = PdfWriter(clone_from=io.BytesIO(content))
    writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def show(chat, **files):
    ids = [chat.upload(name.replace("_", "."), content)["id"] for name, content in files.items()]
    return chat.say("Look", artifacts=ids)


def as_pdf(*pages):
    """Pages of plain lines."""

    def dictionary(**entries):
        values = {k: NameObject(v) if isinstance(v, str) else v for k, v in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    font, writer = dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica"), PdfWriter()
    for lines in pages:
        page = writer.add_blank_page(595, 842)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        shown = " ".join(f"<{line.encode('ascii').hex()}> '" for line in lines)
        (content := ContentStream(None, None)).set_data(
            f"BT /F1 13 Tf 22 TL 72 770 Td {shown} ET".encode()
        )
        page.replace_contents(content)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def scan(*colours):
    """A PDF whose pages are pictures."""
    first, *others = (Image.new("RGB", (595, 842), colour) for colour in colours)
    first.save(file := io.BytesIO(), "PDF", save_all=True, append_images=others)
    return file.getvalue()


def drawn_pdf(instructions):
    """One page, with the font F1."""
    writer = PdfWriter(clone_from=io.BytesIO(pdf("")))
    (content := ContentStream(None, None)).set_data(instructions.encode())
    writer.pages[0].replace_contents(content)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def paragraph(text, style=""):
    styled = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{styled}<w:r><w:t>{text}</w:t></w:r></w:p>"


def word(*blocks, **parts):
    """A Word file. `parts` are further ones, such as footer1."""
    names = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    others = {f"word/{name}.xml": f"<w:x {names}>{xml}</w:x>" for name, xml in parts.items()}
    body = f"<w:document {names}><w:body>{''.join(blocks)}</w:body></w:document>"
    return zipped({"word/document.xml": body} | others)
