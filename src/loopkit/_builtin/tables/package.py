"""Packs the parts of a workbook again, under the names that Excel gives them.

The format lets them have any name and place. calamine looks for some only in the usual one, and
without its styles it would read every date as a number. It also refuses archives with small flaws
that spreadsheets open.
"""

import io
import posixpath
import shutil
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring
from zipfile import ZIP_DEFLATED, ZipFile

WORKBOOK = "xl/workbook.xml"
STYLES = "xl/styles.xml"
AUTHOR, WRITTEN = "loopkit", datetime(2000, 1, 1)
_FACTS = "docProps/core.xml"
_USUAL = {"styles": STYLES, "sharedStrings": "xl/sharedStrings.xml"}
_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_SCHEMAS}/package/2006/relationships"
_OFFICE_DOCUMENT = f"{_SCHEMAS}/officeDocument/2006/relationships/officeDocument"


def repacked(content: bytes) -> bytes:
    """Return a workbook that has only the parts with cells, each in its usual place."""
    old = ZipFile(io.BytesIO(content))
    main = (part for link, part in _links(old, "") if _kind(link) == "officeDocument")
    parts, relations = _usual_names(old, next(main, WORKBOOK))
    root = Element("Relationships", xmlns=_RELATIONS)
    SubElement(root, "Relationship", Id="main", Type=_OFFICE_DOCUMENT, Target=WORKBOOK)
    stored = {_key(name): name for name in old.namelist()}
    stream = io.BytesIO()
    with ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as new:
        new.writestr(_relations_of(""), tostring(root))
        new.writestr(_relations_of(WORKBOOK), tostring(relations))
        for part, name in parts.items():
            if part in stored:
                with old.open(stored[part]) as source, new.open(name, "w") as target:
                    shutil.copyfileobj(source, target)
    return stream.getvalue()


def is_from_writer(archive: ZipFile) -> bool:
    """Say whether loopkit wrote a workbook. A program that saves it again changes its date."""
    facts = archive.read(_FACTS).decode(errors="replace") if _FACTS in archive.namelist() else ""
    return f">{AUTHOR}<" in facts and f">{WRITTEN.isoformat()}Z</dcterms:modified>" in facts


def sheet_part(archive: ZipFile, title: str) -> str:
    """Return the name of a sheet's part, in a workbook that was repacked."""
    sheets = fromstring(archive.read(WORKBOOK)).iterfind(".//{*}sheet")
    sheet = {sheet.get("name"): sheet for sheet in sheets}[title]
    link_id = {key.rpartition("}")[2]: value for key, value in sheet.attrib.items()}["id"]
    return {link.get("Id"): part for link, part in _links(archive, WORKBOOK)}[link_id]


def _usual_names(archive: ZipFile, workbook: str) -> tuple[dict[str, str], Element]:
    """Return the new name of each part to keep, and the workbook's links to those names."""
    parts = {workbook: WORKBOOK}
    relations = Element("Relationships", xmlns=_RELATIONS)
    for number, (link, part) in enumerate(_links(archive, workbook)):
        if (kind := _kind(link)) in _USUAL or kind.endswith("sheet"):
            name = parts.setdefault(part, _USUAL.get(kind, f"xl/{kind}s/sheet{number}.xml"))
            SubElement(relations, "Relationship", link.attrib, Target=name.removeprefix("xl/"))
    for name in set(_USUAL.values()).difference(parts.values()):  # Some writers link to neither.
        beside = posixpath.join(posixpath.dirname(workbook), posixpath.basename(name))
        parts.setdefault(_key(beside), name)
    return parts, relations


def _links(archive: ZipFile, part: str) -> Iterator[tuple[Element, str]]:
    """Yield each link of a part, with the key of the part that it leads to."""
    folder = posixpath.join("/", posixpath.dirname(part))
    if name := next((it for it in archive.namelist() if _key(it) == _relations_of(part)), None):
        for link in fromstring(archive.read(name)):
            yield link, _key(posixpath.normpath(posixpath.join(folder, link.attrib["Target"])))


def _relations_of(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def _kind(link: Element) -> str:
    return link.get("Type", "").rpartition("/")[2]


def _key(name: str) -> str:
    """Reduce a part's name to what counts when two are compared."""
    return unquote(name).replace("\\", "/").lstrip("/").lower()
