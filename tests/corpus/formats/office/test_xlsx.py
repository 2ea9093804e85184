import io
import re
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter
from office_files import rewritten, xlsx

from xlnet_retrieval.corpus.formats.office.cell_formats import displayed


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (4471, "General", "4471"),
        (True, "General", "TRUE"),
        (0.256, "0%", "26%"),
        (2.675, "0.00", "2.68"),
        (2.5, "0.0#", "2.5"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_)', "$(1,234.50)"),
        (9.5, "#,##0.00\\ [$€-407]", "9.50 €"),
        (3, '[Red]0" kg; net"', "3 kg; net"),
        (501, "00000", "00501"),
        (5551234, "000\\-0000", "555-1234"),
        (1500000, "#,##0,", "1500000"),
        (1.5, "# ?/?", "1.5"),
        (datetime(2024, 3, 1), "mm-dd-yy", "2024-03-01"),
        (datetime(2024, 3, 1, 9, 30), "m/d/yy h:mm", "2024-03-01 09:30"),
        (datetime(2024, 3, 1), "[$-409]dddd, mmmm\\ d, yyyy;@", "Friday, March 1, 2024"),
        (time(9, 30), "h:mm", "09:30"),
        (timedelta(hours=26), "[h]:mm:ss", "26:00:00"),
    ],
)
def test_a_value_is_written_as_its_format_displays_it(value, code, shown):
    assert displayed(value, code) == shown


def test_sheets_are_sections_with_every_cell_in_its_column(read, caplog):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet = book.add_worksheet("Pressure")
        sheet.write_row("C2", ["Tested", "Most"])
        sheet.merge_range("B3:B4", "Boiler")
        sheet.write("C3", date(2024, 3, 1), book.add_format({"num_format": 14}))
        sheet.write_formula("D4", "=1+1.5", None, 2.5)
        sheet.write_comment("D4", "Ask the fitter")
        sheet.insert_textbox("F1", "Draft")
        book.add_worksheet("Empty")
        book.add_worksheet("Staff").write("A1", "Two\nlines")

    document = read("a.xlsx", data.getvalue()).only

    assert document.text.split("\n\n") == [
        "Pressure",
        "\tTested\tMost\nBoiler\t2024-03-01\nBoiler\t\t2.5",
        *("Draft", "Ask the fitter", "Staff", "Two lines"),
    ]
    assert [section.heading for section in document.sections] == ["Pressure", "Staff"]
    assert not caplog.text


def test_a_formula_without_a_stored_result_is_warned_of(read, caplog):
    assert read("a.xlsx", xlsx([2, "=A1*2"])).only.text == "Sheet\n\n2"
    assert "'Sheet', formulas with no stored result were left out: 1" in caplog.text


@pytest.mark.parametrize("claim", [b"A1", b"A1:XFD1048576"])
def test_the_size_that_a_sheet_claims_is_ignored(read, claim):
    content = rewritten(xlsx(["a", "b"], ["c", "d"]), lambda _, xml: xml.replace(b"A1:B2", claim))
    assert read("a.xlsx", content).only.text == "Sheet\n\na\tb\nc\td"


def test_rows_that_are_only_implied_count_toward_the_limit(read):
    far = rewritten(xlsx(["a"]), lambda _, xml: re.sub(b'row r="1"', b'row r="9999999999"', xml))
    assert "--max-unpacked-size" in read("a.xlsx", far, max_unpacked_size=100_000).fault
