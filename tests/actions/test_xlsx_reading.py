"""A workbook's cells keep their meaning, and one that cannot is refused."""

import io
import random
import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from loopkit import ActionError
from loopkit._builtin.tables.workbook import read_workbook

TABLE = [["id", "town"], [7, "Nice"], [8, "Bern"]]
ROWS = [{"id": 7, "town": "Nice"}, {"id": 8, "town": "Bern"}]
SHEET = "xl/worksheets/sheet1.xml"


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def edited(content, member, edit):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(stream, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name == member else old.read(name))
    return stream.getvalue()


def read(book, sheet=None, warn=pytest.fail, **options):
    content = book if isinstance(book, bytes) else saved(book)
    return list(read_workbook(content, "t.xlsx", sheet, warn, **options))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (7, 7),
        (-7.5, -7.5),
        (" 007 ", "007"),
        (True, True),
        (None, ""),
        (date(2024, 2, 29), date(2024, 2, 29)),
        (datetime(2025, 3, 4, 9, 30), datetime(2025, 3, 4, 9, 30)),
        (time(9, 30), "09:30:00"),
        (timedelta(hours=26, minutes=5), "26:05:00"),
        (9007199254740993, 9007199254740993),
    ],
)
def test_a_cell_keeps_its_type(cell, value):
    content = saved(book_of(s=[["id", "v"], [1, cell]]))
    # openpyxl rounds a long integer as it writes, which other writers do not.
    content = edited(content, SHEET, lambda xml: xml.replace(b"740992<", b"740993<"))
    [row] = read(content)
    assert (row["v"], type(row["v"])) == (value, type(value))


@pytest.mark.parametrize(
    ("number_format", "number", "value"),
    [
        ("00000", 1234, "01234"),
        ("00000", 0, "00000"),
        ("00000", 1234567, "1234567"),
        ("00000-0000", 12345678, "01234-5678"),
        (r"000\-00\-0000", 1234567, "001-23-4567"),
        (r'000"."000\.000\-00', 1234567890, "012.345.678-90"),
        (r'0#" "##" "##" "##" "##', 612345678, "06 12 34 56 78"),
        ('"ID-"0000', 7, "ID-0007"),
        ('"0"#', 612, "0612"),
        ("[$-409][Blue]0000_);(0000);@", 7, "0007"),
        ("[<=99999]00000;00000-0000", 1234, "01234"),
        ("[<=99999]00000;00000-0000", 12345678, "01234-5678"),
        (r"[<=9999999]###\-####;\(###\)\ ###\-####", 5550100199, "(555) 010-0199"),
        ("00000", 1.5, 1.5),
        ("00000", -7, -7),
        *((it, 1234, 1234) for it in ["0", "#,##0", "00.00", r"#\ ##0", '0" kg"', "00%", "00E+00"]),
    ],
)
def test_a_code_is_the_text_that_its_format_shows(number_format, number, value):
    book = book_of(s=[[], [None, "code", "n"], [None, number, number]])
    book.active["B3"].number_format = number_format
    assert read(book) == [{"code": value, "n": number}]


@pytest.mark.parametrize(
    "renames",
    [
        {"xl/": ""},
        {"xl/": "book/parts/"},
        {"workbook.xml": "main.xml", "styles.xml": "look.xml", "sharedStrings": "words"},
        {"worksheets/sheet1": "tab"},
    ],
)
@pytest.mark.parametrize("stored_as", [str, str.upper, lambda name: name.replace("/", "\\")])
def test_the_parts_of_a_workbook_may_be_anywhere(renames, stored_as):
    book = book_of(s=[["town", "day", "zip"], ["Ulm", date(2025, 3, 4), 123]])
    book.active["C2"].number_format = "00000"
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved(book))) as old, zipfile.ZipFile(stream, "w") as new:
        for name in old.namelist():
            moved, xml = name, old.read(name).decode()
            for before, after in renames.items():
                moved = moved.replace(before, after)
                xml = re.sub(f'(Target="[^"]*){before}', rf"\g<1>{after}", xml)
            new.writestr(stored_as(moved), xml)
    assert read(stream.getvalue()) == [{"town": "Ulm", "day": date(2025, 3, 4), "zip": "00123"}]


def test_columns_and_skip_rows_replace_the_header():
    book = book_of(s=[[None, "#N/A"], *([None, *row] for row in TABLE[1:])])
    assert read(book, columns=["id", "town"], skip_rows=1) == ROWS
    with pytest.raises(ActionError, match=r"t\.xlsx:2 \(sheet 's'\): the table has no header"):
        read(book, skip_rows=1)


def test_a_total_and_a_note_are_left_out():
    rows = [["town", "share"], ["Ulm", 0.1], ["Aal", 0.2], ["Sum", 0.3], [], ["Source: us"]]
    warnings = []
    assert [row["town"] for row in read(book_of(s=rows), warn=warnings.append)] == ["Ulm", "Aal"]
    assert [warning[:8] for warning in warnings] == ["t.xlsx:4", "t.xlsx:6"]


def test_dates_counted_from_1904_are_right():
    book = book_of(s=[["day"], [date(2025, 3, 4)]])
    book.epoch = CALENDAR_MAC_1904
    assert read(book) == [{"day": date(2025, 3, 4)}]


@pytest.mark.parametrize(
    "rows",
    [
        [["Shops"], *TABLE],
        [["Shops"], ["March 2025"], [], *TABLE],
        [[], [], *([None, None, *row] for row in TABLE)],
        [TABLE[0], [], TABLE[1], [" "], TABLE[2], [None, None, " "]],
    ],
)
def test_titles_margins_and_blank_rows_are_left_out(rows):
    assert read(book_of(s=rows)) == ROWS


def test_the_first_visible_sheet_with_content_is_read_unless_one_is_named():
    book = book_of(old=[["x", "y"], [1, 2]], blank=[], Shops=TABLE)
    book["old"].sheet_state = "hidden"
    book.active = 2
    assert read(book) == read(book, "shops") == read(book, 2) == ROWS
    assert read(book, "old") == [{"x": 1, "y": 2}]
    with pytest.raises(ActionError, match=r"no sheet 'shop'\. Choose from: old, blank, Shops"):
        read(book, "shop")


def merged(rows, *ranges):
    book = book_of(s=rows)
    for cells in ranges:
        book.active.merge_cells(cells)
    return book


def test_each_row_of_a_merged_cell_gets_its_value():
    rows = [["Shops"], ["zip", "town"], [123, "Ulm"], [None, "Kiel"], [None, "Aal"]]
    book = merged(rows, "A1:B1", "A3:A4")
    book.active["A3"].number_format = "00000"
    assert [row["zip"] for row in read(book)] == ["00123", "00123", ""]


def test_merged_cells_that_only_make_a_row_taller_add_no_row():
    rows = [TABLE[0], [], TABLE[1], [], TABLE[2]]
    assert read(merged(rows, "A1:A2", "B1:B2", "A3:A4", "B3:B4")) == ROWS


def test_a_header_of_two_lines_gives_the_lower_names():
    book = merged(
        [["town", "Staff"], [None, "cook", "host"], ["Ulm", "Ana", "Bo"]], "A1:A2", "B1:C1"
    )
    assert read(book, warn=str) == [{"town": "Ulm", "cook": "Ana", "host": "Bo"}]


def test_a_cover_sheet_draws_a_warning():
    warnings = []
    read(book_of(cover=[["Read me"], ["Made in March"]], shops=TABLE), warn=warnings.append)
    assert "the sheet 'cover' is read" in warnings[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([9, "#N/A"], "the cell B4 holds the error #N/A"),
        ([9, "=A4*2"], "the formula in B4 was never calculated"),
        ([-9, date(1850, 3, 4)], "a date before 1900"),
    ],
)
def test_a_cell_that_cannot_be_read_truly_is_refused(row, message):
    with pytest.raises(ActionError, match=rf"t\.xlsx:4 \(sheet 's'\): {message}"):
        read(book_of(s=[*TABLE, row]))


def test_a_formula_gives_its_saved_result():
    content = saved(book_of(s=[["id", "twice"], [7, "=A2*2"]]))
    content = edited(content, SHEET, lambda xml: xml.replace(b"<v />", b"<v>14</v>"))
    assert read(content) == [{"id": 7, "twice": 14}]


def test_a_stray_cell_in_the_far_corner_is_refused_before_memory_is_spent():
    book = book_of(s=TABLE)
    book.active["XFD1048576"] = "x"
    with pytest.raises(ActionError, match="reaches to XFD1048576"):
        read(book)


def test_a_damaged_workbook_is_refused_and_never_crashes():
    content = saved(book_of(s=[*TABLE, [date(2025, 3, 4), 1.5]]))
    for junk in (b"", b"id,town\n", content[:-100]):
        with pytest.raises(ActionError, match=r"t\.xlsx: this is not an xlsx workbook"):
            read(junk)

    rng = random.Random(1)

    def damage(xml):
        at = rng.randrange(len(xml))
        return xml[:at] + rng.choice([b"", b"0", b"99999", b"Z", b"-", b"<"]) + xml[at + 1 :]

    refused = 0
    for _ in range(300):
        member = rng.choice([SHEET, SHEET, "xl/workbook.xml", "xl/styles.xml"])
        try:
            read(edited(content, member, damage), warn=str)
        except ActionError:
            refused += 1
    assert refused > 100
