"""The table is found below labels and above notes, and no row is lost without a word."""

import pytest

from loopkit import ActionError

HEADER, BODY = "town,shops,staff\n", "Lyon,4,31\nGent,2,12\n"
TABLE = HEADER + BODY
ROWS = [
    {"town": "Lyon", "shops": "4", "staff": "31"},
    {"town": "Gent", "shops": "2", "staff": "12"},
]


def lines_of(warned):
    return [int(warning.split(":")[1]) for warning in warned]


@pytest.mark.parametrize(
    "text",
    [
        "1001,25.00\n1002,30.00\n",
        "3 Mar 2025,Baker,4.20\n4 Mar 2025,Grocer,9.10\n",
        "02.05.2025;Rent;02.05.2025;-700,00\n06.05.2025;Power;05.05.2025;-41,50\n",
        '"Jan 3, 2025","1,200.00"\n"Jan 4, 2025",30.00\n',
        '"2025-03-03","Baker"\n"2025-03-04","Grocer"\n',
        "2025-03-03,Baker,pending,$4.20\n2025-03-04,Grocer,7,$9.10\n",
        "Ana,ana@a.example\nBo,bo@b.example\n",
        "https://a.example/1\nhttps://a.example/2\n",
        "a.txt\nb.txt\n",
        "INV-001,Ana\nINV-002,Bo\n",
        "Alien,1979\nHeat,1995\n",
        "Ana,2019,2020\nBo,2001,2002\n",
        "1,2,3\n7,5,9\n",
        "Ana,,4\nBo,x,5\n",
        "7,Ana\n",
    ],
)
def test_a_missing_header_is_refused_and_columns_mends_it(read, text):
    with pytest.raises(ActionError, match=r"t\.csv:1: the table has no header.*--columns"):
        read(text)
    assert len(read(text, columns=list("abcd"))) == text.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "state,2020,2021\nOhio,11,12\n",
        "state,2021,2020\nOhio,1990,2500.5\n",
        "1990,2000,2010\n1,2,3\n",
        "state,2020,2021\n",
        "Day,Shop,2025\n3 Mar 2025,Baker,4.20\n",
        "state,1/22/20,1/23/20\nOhio,1,2\n",
        "id,1,2\n#a,yes,no\n",
        "#id,name\n7,Ana\n",
        "age,0-4,5-9\nOhio,1,2\n",
        "user.name,q1\nana.diaz,q2\n",
    ],
)
def test_a_header_may_hold_years_dates_and_numbers(read, warned, text):
    assert ",".join(read(text).columns) == text.partition("\n")[0]
    assert warned == []


@pytest.mark.parametrize("header", ["0,1,2", "probe,400,410", "probe,mean,95%", "x,2020,2021"])
def test_columns_and_skip_rows_take_any_header(read, header):
    names = header.split(",")
    rows = [dict(zip(names, ["7", "2020", "2021"], strict=True))]
    assert read(f"{header}\n7,2020,2021\n", columns=names, skip_rows=1) == rows
    assert read(f"{header}\n7,2020,2021\n", columns=names) == rows


@pytest.mark.parametrize("header", ["0,1,2,3", "probe,400,410,420", "probe,mean,5%,95%"])
def test_numbers_that_may_be_names_are_taken_with_a_warning(read, warned, header):
    assert ",".join(read(f"{header}\n9,0.5,0.2,0.7\n").columns) == header
    assert lines_of(warned) == [1]


@pytest.mark.parametrize(
    "above",
    [
        'Account,Savings 12\nOpening balance,"1,500.00"\nCurrency,EUR\n\n',
        "Account,Savings 12,\nOpening,10,\nClosing,20,\n,,\n",
        "Statement\n\nFrom:,2025-03-01\nTo:,2025-03-31\n\nOwner,Ana\n\n",
        "".join(f"Label {n},Value {n}\n" for n in range(30)) + "\n",
        "Account,Savings 12\nCurrency,EUR\n",
        "Place,Counts,\n",
        "# Shops, by town\n# Exported: today\n",
    ],
)
def test_labels_above_the_table_are_left_out_and_said_to_be(read, warned, above):
    assert read(above + TABLE) == ROWS
    assert lines_of(warned) == [above.count("\n") + 1]


@pytest.mark.parametrize(
    "text",
    [
        "Account,Savings\nBalance,15\nCurrency,EUR\n\nPayee,Amount\nBaker,4.20\n",
        "Account:,Savings\n\nPayee,Purpose\nBaker,bread\n",
    ],
)
def test_labels_may_be_as_wide_as_the_table(read, text):
    assert [row["Payee"] for row in read(text)] == ["Baker"]


@pytest.mark.parametrize(
    "text",
    [
        "name,town\nAna,Nice\n\nBo,Ulm\nCy,Aal\n",
        "name,units\nAna,1\n\nBo,unknown\nCy,3\n",
        "name,units,town\n\nAna,1,Nice\n\nBo,,\n\nCy,,\n",
        "name,units,town\nAna,1,Nice\nBo,,\n\nCy,,\n",
        "name,units,town\nAna,1,Nice\nBo,2,Ulm\nCy,,\n",
        "name,units,town\nAna,1,Nice\nBo,2,Ulm\n\nCy,,\n",
        "name\nAna\nBo\n\nCy\n",
    ],
)
def test_a_blank_row_among_the_data_loses_no_row(read, text):
    assert [row["name"] for row in read(text)] == ["Ana", "Bo", "Cy"]


def test_a_table_is_not_left_out_for_a_wider_one_below_it(read):
    with pytest.raises(ActionError, match=r"t\.csv:5: the row has an extra cell"):
        read(TABLE + "\na,b,c,d\n1,2,3,4\n")


@pytest.mark.parametrize(
    "text",
    [
        ",town,shops,staff\n0,Lyon,4,31\n1,Gent,2,12\n",
        '"","town","shops","staff"\n"1","Lyon",4,31\n"2","Gent",2,12\n',
        '"town","shops","staff"\n"1","Lyon",4,31\n"2","Gent",2,12\n',
        "town\tshops\tstaff\n1\tLyon\t4\t31\n2\tGent\t2\t12\n",
    ],
)
def test_the_row_numbers_of_pandas_and_r_are_left_out(read, warned, text):
    assert read(text) == ROWS
    assert warned == []


@pytest.mark.parametrize(
    ("text", "row", "lines"),
    [
        (",a,b\nFiat,1,2\n", {"column 1": "Fiat", "a": "1", "b": "2"}, []),
        (",a,b\n0,1,2\n7,3,4\n", {"column 1": "0", "a": "1", "b": "2"}, []),
        (",a\n2025-03-04,1\n2025-03-05,2\n", {"column 1": "2025-03-04", "a": "1"}, []),
        (",a\n0,Lyon\n1,Gent\n", {"a": "Lyon"}, []),
        ("a,,c\n1,2,3\n", {"a": "1", "column 2": "2", "c": "3"}, [2]),
        ("a,b,,\n1,2,,\n3,4,,see\n", {"a": "1", "b": "2", "column 4": ""}, [3]),
        ("a,b,a,a (2)\n1,2,3,4\n", {"a (1)": "1", "b": "2", "a (3)": "3", "a (2)": "4"}, [1]),
        ("id,Sales,\n,Q1,Q2\n7,1,2\n", {"id": "7", "Q1": "1", "Q2": "2"}, [2]),
    ],
)
def test_every_column_with_data_gets_a_name_of_its_own(read, warned, text, row, lines):
    table = read(text)
    assert (table[0], table.columns, lines_of(warned)) == (row, tuple(row), lines)


@pytest.mark.parametrize(
    "below",
    [
        ",,\nSource: counted by hand,,\n",
        "\nSource: survey, table 3, 2020, revised",
        "\n* provisional\n\nCounted by hand\nAll rights reserved\n",
        "\nEnd of report\n",
        "\n1,Counted by hand,\n",
        "(2 rows)\n",
    ],
)
def test_notes_below_the_table_are_left_out_and_said_to_be(read, warned, below):
    table = read(TABLE + below)
    assert (table, len(table)) == (ROWS, 2)
    [warning] = warned
    assert "left out as notes" in warning


@pytest.mark.parametrize(
    ("text", "length", "line"),
    [
        (TABLE + "\nThe far north,,\nOulu,1,3\n", 4, 5),
        (TABLE + "\nProvisional,,\n", 3, 5),
        (HEADER + ",count,people\n" + BODY, 3, 2),
        (TABLE + "Note: provisional,,\n", 3, 4),
        ("Weights\nkg\n1\n2\n", 3, 2),
        (TABLE + "Total,9,99\n", 3, 4),
        ("town,n\nLyon,110\nGent,220\nOulu,330\nWorld,660\n", 4, 5),
    ],
)
def test_a_row_that_may_be_no_data_is_kept_with_a_warning(read, warned, text, length, line):
    assert (len(list(read(text))), lines_of(warned)) == (length, [line])


def test_a_repeated_header_is_left_out(read, warned):
    table = read(TABLE + TABLE)
    assert (table, len(table), lines_of(warned)) == (ROWS * 2, 4, [4])


@pytest.mark.parametrize(
    "total",
    [
        "Total,6,43\n",
        "TOTAL:,,43\n",
        "Grand total,6\n",
        "Total for 2025,6,21.5\n",
        "Summe,6,43\n",
        "合計,6,43\n",
        "All,6,43\n",
        ",6,43\n",
        ",,\nTotal,6,43\n,,\n",
    ],
)
def test_a_last_row_that_sums_the_others_is_left_out_and_said_to_be(read, warned, total):
    table = read(TABLE + total)
    assert (table, len(table)) == (ROWS, 2)
    [warning] = warned
    assert "sums up the others" in warning
    assert len(read(TABLE + total, all_rows=True)) == 3


@pytest.mark.parametrize(
    "amounts",
    [
        ["1,200.50", "300", "1,500.50"],
        ["1.200,50 €", "300,00 €", "1.500,50 €"],
        ["$10.00", "($2.50)", "NA", "$7.50"],
        ["33.3%", "33.3%", "33.3%", "100%"],
        [*["2"] * 300, "600"],
    ],
)
def test_a_sum_is_recognised_however_its_numbers_are_spelt(read, amounts):
    *parts, total = amounts
    text = "".join(f"Ana;{amount}\n" for amount in parts)
    table = read(f"payee;amount\n{text}Total;{total}\n")
    assert [row["amount"] for row in table] == parts


@pytest.mark.parametrize(
    "text",
    [
        TABLE + "Oulu,6,43\n",
        TABLE + "Total SA,6,43\n",
        TABLE + "Total Recall,5,40\n",
        TABLE + "Totally,6,43\n",
        TABLE + "Total,6,43\nOulu,1,1\n",
        "firm,year,staff\nBP,2024,3\nTotal,2024,5\n",
    ],
)
def test_a_real_last_row_is_kept(read, text):
    assert len(list(read(text))) == text.count("\n") - 1


def test_quotes_round_every_cell_of_a_whole_file_mark_nothing(read):
    text = 'town,n\n"Lyon ","4"\n"Gent","2"\n"",""\n"Total","6"\n'
    assert read(text) == [{"town": "Lyon", "n": "4"}, {"town": "Gent", "n": "2"}]
