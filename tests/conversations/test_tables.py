"""Text and CSV files, as people in other places and with other programs save them."""

import pytest

from agentstate.conversations import tables

JAPANESE = "地域,商品,金額\n東京,ノートパソコン,120000\n大阪,プリンター,35000\n"
CHINESE = "地区,产品,金额\n北京,笔记本电脑,12000\n上海,打印机,3500\n广州,显示器,1800\n"
RUSSIAN = "Регион;Товар;Сумма\nМосква;Ноутбук;120000\nКазань;Принтер;35000\n"  # noqa: RUF001
KOREAN = "지역,상품,금액\n서울,노트북,120000\n부산,프린터,35000\n"
FRENCH = "Région;Produit;Coût\nÎle-de-France;Écran;120 €\nRhône;Clé USB;35 €\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (JAPANESE, "shift_jis"),
        (CHINESE, "gbk"),
        (RUSSIAN, "cp1251"),
        (KOREAN, "cp949"),
        (FRENCH, "cp1252"),
        (RUSSIAN, "utf-16"),
        (JAPANESE, "utf-8-sig"),
        ("id,city\n" + "1,Bern\n" * 50_000 + "2,Zürich\n", "utf-8"),
        ("\x1b[31mERROR\x1b[0m disk full\n" * 3, "ascii"),
    ],
    ids=lambda value: value[:9].encode("ascii", "ignore").decode().strip("\x1b"),
)
def test_a_file_reads_as_it_was_written(text, encoding):
    assert tables.decode(text.encode(encoding)) == text


def test_a_binary_file_is_not_text():
    assert tables.decode(b"PK\x03\x04" + bytes(range(256)) * 4) is None


def test_a_chat_shows_a_shift_jis_file_as_its_table(chat):
    file = chat.upload("sales.csv", JAPANESE.encode("shift_jis"))
    chat.say("Here", artifacts=[file["id"]])
    assert "<td>ノートパソコン</td>" in chat.page()
