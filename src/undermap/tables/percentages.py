"""The cells that a workbook shows as per cent. Each stores a hundredth of that, and Calamine reads no formats."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile
lazy from xml.etree import ElementTree

lazy import xlrd

_BUILT_IN = {"9": "0%", "10": "0.00%"}
_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')  # A sign in quotes is only printed after the number.
_OFFICE, _TABLE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{part}:1.0}}" for part in ("office", "table"))


def percent_cells(path: Path, sheet: str, height: int, width: int) -> Iterator[tuple[int, int]]:
    """Their rows and columns, from 0, in a sheet of this size."""
    match path.suffix.lower():
        case ".xlsx" | ".xlsm":
            found = _in_xlsx(path, sheet)
        case ".ods":
            found = _in_ods(path, sheet, height, width)
        case ".xls":
            found = _in_xls(path, sheet)
        case _:
            found = iter(())
    return ((row, column) for row, column in found if row < height and column < width)


def _is_percent(code: str) -> bool:
    return "%" in _LITERAL.sub("", code).split(";")[0]


def _in_xlsx(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    with ZipFile(path) as book:

        def part(ending: str) -> io.BytesIO:
            names = [name for name in book.namelist() if name.lower().endswith(ending.lower())]
            return io.BytesIO(book.read(names[0]) if names else b"<none/>")

        styles = ElementTree.parse(part("xl/styles.xml"))
        own = styles.iterfind("{*}numFmts/{*}numFmt")
        codes = _BUILT_IN | {each.get("numFmtId", ""): each.get("formatCode", "") for each in own}
        formats = [codes.get(each.get("numFmtId", ""), "") for each in styles.iterfind("{*}cellXfs/{*}xf")]
        if not (percent := {str(index) for index, code in enumerate(formats) if _is_percent(code)}):
            return
        listed = ElementTree.parse(part("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        link = next(v for each in listed if each.get("name") == sheet for k, v in each.items() if k.endswith("}id"))
        links = ElementTree.parse(part("xl/_rels/workbook.xml.rels")).getroot()
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        row = 0
        for _, element in ElementTree.iterparse(part(target.lstrip("/"))):
            if element.tag.endswith("}row"):
                row, address, steps = int(element.get("r", row + 1)), "A1", -1
                for cell in element:  # One without an address follows the last.
                    address, steps = (cell.attrib["r"], 0) if "r" in cell.attrib else (address, steps + 1)
                    if cell.get("s", "0") in percent:
                        yield row - 1, _column(address) + steps
                element.clear()


def _column(address: str) -> int:
    letters = address.rstrip("0123456789").upper()
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _in_ods(path: Path, sheet: str, height: int, width: int) -> Iterator[tuple[int, int]]:
    with ZipFile(path) as book:
        content = book.read("content.xml")
    if b'"percentage"' not in content:
        return
    row, found = 0, list[tuple[int, int]]()
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag == f"{_TABLE}table-row":
            column, below = 0, row + int(element.get(f"{_TABLE}number-rows-repeated", 1))
            for cell in element:
                after = column + int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                if cell.get(f"{_OFFICE}value-type") == "percentage":
                    found += [(r, c) for r in range(row, min(below, height)) for c in range(column, min(after, width))]
                column = after
            row = below
            element.clear()
        elif element.tag == f"{_TABLE}table":
            if element.get(f"{_TABLE}name") == sheet:
                yield from found
            row, found = 0, []


def _in_xls(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    with xlrd.open_workbook(
        path, io.StringIO(), formatting_info=True, on_demand=True, ignore_workbook_corruption=True
    ) as book:
        codes = {key: each.format_str or "" for key, each in book.format_map.items()}
        if percent := {index for index, each in enumerate(book.xf_list) if _is_percent(codes.get(each.format_key, ""))}:
            cells = book.sheet_by_name(sheet)
            for row in range(cells.nrows):
                yield from (
                    (row, column) for column in range(cells.ncols) if cells.cell_xf_index(row, column) in percent
                )
