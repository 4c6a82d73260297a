"""CSV files as people save them give one table, a warning or a refusal, but no silent misread."""

import csv
import io
import os
import random

import pytest

from loopkit import ActionError
from loopkit._builtin.tables.text_file import CELL_LIMIT

SHOPS = [{"id": "007", "town": "Zürich"}, {"id": "8", "town": "Nice, FR"}]


@pytest.mark.parametrize(
    "text",
    [
        'id,town\n007,Zürich\n8,"Nice, FR"\n',
        "\ufeffid;town\r\n007;Zürich\r\n8;Nice, FR\r\n;\r\n;\r\n",
        "id\ttown\n007\tZürich\n8\tNice, FR",
        "id|town\r007|Zürich\r8|Nice, FR\r",
        '\nid, town\n\n007, Zürich \n   \n8, "Nice, FR" \n',
        '"id" ,"town"\n"007" ,"Zürich\u00a0"\n"8" ,"Nice, FR"',
        'id,town\r\r\n007,Zürich\r\r\n8,"Nice, FR"\r\r\n',
        'Shops in 2025\n\nid,town\n007,Zürich\n8,"Nice, FR"\n',
        'Shops\nExported on 4 March\n\nid,town\n007,Zürich\n8,"Nice, FR"\n',
        "Shops, by town\n\nid;town\n007;Zürich\n8;Nice, FR\n",
        "Shops in 2025;\nid;town\n007;Zürich\n8;Nice, FR\n",
        "Shops in 2025;;\n;;\nid;town;\n007;Zürich;\n8;Nice, FR;\n",
        ";id;town;;\n;007;Zürich;;\n;8;Nice, FR;;\n",
        "\ufeffsep=;\nid;town\n007;Zürich\n8;Nice, FR\n",
        "sep=\t\nid\ttown\n007\tZürich\n8\tNice, FR\n",
    ],
)
def test_every_ordinary_way_to_save_gives_the_same_table(read, warned, text):
    table = read(text)
    assert (list(table), len(table), table.columns) == (SHOPS, 2, ("id", "town"))
    assert warned == []


@pytest.mark.parametrize("title", ["Shops, March 2025", "Shops, east, west", "Report,Shops,"])
def test_a_title_that_holds_the_separator_is_skipped_with_a_warning(read, warned, title):
    assert read(f'{title}\n\nid,town\n007,Zürich\n8,"Nice, FR"\n') == SHOPS
    assert "t.csv:3: this line is taken as the header" in warned[0]


@pytest.mark.parametrize(
    ("text", "rows", "header_line"),
    [
        ("Guests in May\n\nname\nAna\n", [{"name": "Ana"}], 3),
        ("name\n\nAna\nBo\n", [{"name": "Ana"}, {"name": "Bo"}], 1),
        ("Code\n\n007\n008\n", [{"Code": "007"}, {"Code": "008"}], 1),
        ("a,b\n\nw,x\ny,z\n", [{"a": "w", "b": "x"}, {"a": "y", "b": "z"}], 1),
        ('All codes\n""\ncode\n007\n', [{"code": "007"}], 3),
        ("state,2020\nOhio,350\n", [{"state": "Ohio", "2020": "350"}], 1),
        ("Shops\nid;town\n7;Nice\n", [{"id": "7", "town": "Nice"}], 2),
    ],
)
def test_a_header_that_is_not_certain_draws_a_warning(read, warned, text, rows, header_line):
    assert read(text) == rows
    assert f"t.csv:{header_line}: this line is taken as the header" in warned[0]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('note\nfirst\n"two\r\nlines"\na;b\n', [["first"], ["two\r\nlines"], ["a;b"]]),
        ('"Name"\n""\n"Ana"\n"Bo"\n', [["Ana"], ["Bo"]]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", [["1,5", "2,5"], ["3,5", "4,5"]]),
        ("a,b\n1,x;y;z\n2,x|y\n", [["1", "x;y;z"], ["2", "x|y"]]),
        ('a,b\n5" nail,"say ""hi"" , ok"\n', [['5" nail', 'say "hi" , ok']]),
        ('a,b\n"say ""hi""" ,2\n', [['say "hi"', "2"]]),
        ("a,b\n1,x\u2028y\x0cz\n", [["1", "x\u2028y\x0cz"]]),
        ("a,b\n#1,NULL\n1e5,NA\n", [["#1", "NULL"], ["1e5", "NA"]]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_cells_stay_as_they_were_written(read, warned, text, rows):
    assert [list(row.values()) for row in read(text)] == rows
    assert warned == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4\n5,6,7\n", "t.csv:4: the row has an extra cell"),
        ('a,b\n"1\n1",2\n5,6,7\n', "t.csv:4: the row has an extra cell"),
        ("a,b,\n1,2,\n3,4,5,\n", "t.csv:3: .* column 3, which has no name"),
        ("id,price\n1,4,20\n2,9,10\n", "t.csv:2: the row has an extra cell"),
        ("a,b,c\n1,2,3\n4,5", "t.csv:3: the file seems to be cut off"),
        ("a,b,c\n4,5", "t.csv:2: the file seems to be cut off"),
        ('a,b\n1,"tw', "t.csv:2: .* cut off"),
        ("a,b\n1,Zü".encode()[:-1], "t.csv:2: the file is cut off"),
        ("name\nSmith, John\nDoe, Jane\n", "t.csv:2: .* may be a title or a header"),
        ("Shops\nname;town\nAna;Nice\n", "t.csv:2: .* may be a title or a header"),
        ('a,b\n1,"open\n3,4\n', "t.csv:2: a quoted cell is not closed"),
        ('a,b\n1,"open\n3,"4"\n', "t.csv:2: a quoted cell is not closed"),
        ("a,b;c\n1,2;3\n", "t.csv:1: the separator could be ',' or ';'"),
        (b"a,b\n1,2\nZ\xfcrich,2\n", "t.csv:3: .* `encoding`"),
        pytest.param(b"a,b\r\n" * 9000 + b"\xfc,2", "t.csv:9001: .* `encoding`", id="late byte"),
        ("a,b\n1,2\n".encode("utf-16"), "t.csv:1: .* `encoding`"),
        ("a,b\n1,2\n".encode("utf-16-le"), "t.csv:1: .* `encoding`"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_line(read, content, message):
    with pytest.raises(ActionError, match=message) as refusal:
        read(content)
    assert not refusal.value.retry


def test_a_cell_may_reach_the_limit_but_not_pass_it(read):
    limit_of_the_host = csv.field_size_limit()
    assert len(read(f"a,b\n1,{'x' * CELL_LIMIT}\n")[0]["b"]) == CELL_LIMIT
    with pytest.raises(ActionError, match=r"t\.csv:2: .* 16 MB"):
        read(f"a,b\n1,x{'x' * CELL_LIMIT}\n")
    assert csv.field_size_limit() == limit_of_the_host < CELL_LIMIT


def test_short_rows_are_filled_with_one_warning(read, warned):
    assert read("a,b\n1,2\n3\n4\n")[1:] == [{"a": "3", "b": ""}, {"a": "4", "b": ""}]
    [warning] = warned
    assert warning.startswith("t.csv:3: the row has fewer cells")


@pytest.mark.parametrize(
    "titles",
    [
        ['"Heroes', "Low", 'Single 7"'],
        ['"Weird Al" in 3-D', '"Heroes"', "Low"],
        ["Low", "Lodger", '"Heroes'],
    ],
)
@pytest.mark.parametrize("line", ["{0}\t{1}\n", "{1}\t{0}\n"])
@pytest.mark.parametrize("before", [0, 300])
def test_a_bare_quote_between_tabs_is_a_character(read, warned, titles, line, before):
    titles = ["Pin Ups"] * before + titles
    table = read(line.format("title", "year") + "".join(line.format(it, 1977) for it in titles))
    assert [row["title"] for row in table] == titles
    assert warned == []


def test_quotes_between_tabs_still_enclose_a_cell(read):
    text = 'a\tb\tc\n1\t"two\nlines"\tx\n2\t"a 5"" nail"\t"y\tz"\n'
    assert [row["b"] + row["c"] for row in read(text)] == ["two\nlinesx", 'a 5" naily\tz']
    with pytest.raises(ActionError, match=r"t\.csv:5: a quoted cell is not closed"):
        read(text + '3\tx\t"cut')


@pytest.mark.parametrize(
    "text", ["a,b\n1,2\n3,4", "a,b\n1,2\n3,", "a,b,c\n1,2\n3,4", "a,b,,\n1,2,,\n3,4", "a\n1\n3"]
)
def test_a_whole_file_needs_no_last_line_break(read, text):
    assert [row["a"] for row in read(text)] == ["1", "3"]


def test_options_replace_what_would_be_found(read):
    assert read("a,b;c\n1,2;3\n", delimiter=";") == [{"a,b": "1,2", "c": "3"}]
    assert read("1;2\n3;4\n", columns=["a", "b"]) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    assert read('"Shops\na,b,c\na;b\n1;2\n', skip_rows=2) == [{"a": "1", "b": "2"}]
    assert read("a, b\n 1, 2 \n  \n", trim=False) == [{"a": " 1", "b": " 2 "}]
    for encoding in ("cp1252", "utf-16"):
        assert read("a\nZürich\n".encode(encoding), encoding) == [{"a": "Zürich"}]


@pytest.mark.parametrize("rows", [3, 30_000])
def test_a_file_that_changes_while_it_is_streamed_fails(read, tmp_path, rows):
    stream = iter(read("a,b\n" + "1,2\n" * rows))
    seen = [next(stream)]
    (tmp_path / "t.csv").write_text("a,b\n" + "3,4\n" * rows)
    os.utime(tmp_path / "t.csv", (0, 0))  # The file system's clock may not have ticked yet.
    with pytest.raises(ActionError, match=r"t\.csv: the file changed"):
        seen.extend(stream)
    assert {row["a"] for row in seen} == {"1"}


NAMES = ["id", "Order ID", "town", "Name", "Price, EUR", "e-mail", "Q1 2025", "a|b"]
CELLS = [
    "", "", "007", "12,5", "1.234,50", "2025-03-04", "Ana", "Nice, FR", "a;b", "x|y|z", 'a 5" nail',
    '"quoted"', "two\nlines", "tab\there", "a@b.example", "{{ x }}", "O'Neil", 'x" ,y',
]  # fmt: skip
TITLES = ["Shops", "Sales in 2025", "Exported: 2025-03-04", "Sales, March", "East; West"]


def random_rows(rng, widths):
    names = rng.sample(NAMES, rng.choice(widths))
    pools = [rng.sample(CELLS, rng.choice([1, 2, 8])) for _ in names]
    rows = ([rng.choice(pool) for pool in pools] for _ in range(rng.choice([1, 2, 3, 8, 60])))
    return names, [row for row in rows if any(row)]


def saved_somehow(rng, names, rows):
    left, right = rng.choice([0, 0, 0, 1]), rng.choice([0, 0, 2])
    width = left + len(names) + right
    blank = rng.choice([[], [""] * width]) if width > 1 else []
    lines = [blank] * rng.choice([0, 0, 1])
    if rng.random() < 0.4:
        title = rng.choice(TITLES)
        padded = [title] + [""] * (width - 1)
        lines += rng.choice([[[title], blank], [padded, blank], [padded]][: 2 + (len(names) > 1)])
    for row in [names, *rows]:
        lines += [[""] * left + row + [""] * right] + [blank] * (rng.random() < 0.1)
    stream = io.StringIO()
    csv.writer(
        stream,
        delimiter=rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    ).writerows(lines)
    return rng.choice(["", "\ufeff"]) + stream.getvalue()


def test_no_random_layout_is_misread_in_silence(read, warned):
    rng, tries, right = random.Random(1), 1500, 0
    for _ in range(tries):
        names, rows = random_rows(rng, widths=[2, 3, 5])
        text = saved_somehow(rng, names, rows)
        try:
            table = read(text)
        except ActionError:
            continue
        is_right = table == [dict(zip(names, row, strict=True)) for row in rows]
        assert is_right or warned, text
        right += is_right
    assert right > 0.98 * tries
