"""The zip archive of a workbook. Each part is measured before openpyxl parses it."""

import re
from typing import IO, Any, BinaryIO
from zipfile import ZipFile, ZipInfo

from stealthrl.limits import MAX_ROW_CHARACTERS, MAX_ROW_SEPARATORS, OverLimit, check_unpacked

# openpyxl holds one row or shared string at a time as a tree, and any other part whole.
_ITEM_END = re.compile(rb"</(?:\w{1,9}:)?(?:row|si)>")
_MAX_ITEMS = 2**22  # It keeps about 200 bytes for each.
_TAGS_PER_PACKED_BYTE = 10  # A sheet of one-digit numbers has two.
_CHUNK_BYTES = 2**20


class WorkbookArchive(ZipFile):
    def __init__(self, file: BinaryIO, packed_bytes: int) -> None:
        super().__init__(file)
        check_unpacked(sum(member.file_size for member in self.infolist()), packed_bytes)
        self._measured: set[str] = set()

    def open(self, name: str | ZipInfo, *arguments: Any, **options: Any) -> IO[bytes]:
        member = name if isinstance(name, ZipInfo) else self.getinfo(name)
        if member.filename not in self._measured:
            with super().open(member) as xml:
                _measure(member, xml)
            self._measured.add(member.filename)
        return super().open(member, *arguments, **options)


def _measure(member: ZipInfo, xml: IO[bytes]) -> None:
    tags = items = held_tags = held_bytes = 0
    while chunk := xml.read(_CHUNK_BYTES):
        if b"<!ENTITY" in chunk:
            raise OverLimit(f"defines XML entities in {member.filename}, which can unpack without limit")
        own_tags, own_items = chunk.count(b"<"), len(_ITEM_END.findall(chunk))
        tags, items = tags + own_tags, items + own_items
        held_tags, held_bytes = (0, 0) if own_items else (held_tags + own_tags, held_bytes + len(chunk))
        is_one_large = held_tags > MAX_ROW_SEPARATORS or held_bytes > MAX_ROW_CHARACTERS
        are_many = items > _MAX_ITEMS or tags > MAX_ROW_SEPARATORS + _TAGS_PER_PACKED_BYTE * member.compress_size
        if is_one_large or are_many:
            raise OverLimit(f"is over the limit on cells, strings and formats, in {member.filename}. Save it as CSV")
