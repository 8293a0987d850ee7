"""Pictures and PDFs to read."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def picture(size=(20, 20), kind="png", mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def pdf(*texts, password=""):
    writer = PdfWriter()
    for text in texts:
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        font = DictionaryObject({NameObject("/BaseFont"): NameObject("/Helvetica")})
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        content.set_data(f"BT /F 9 Tf ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()
