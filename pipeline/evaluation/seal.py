"""A report's last line, which holds the checksums of the page and of its table."""

from dqn_core.errors import Damaged
from dqn_core.records import Stored
from pipeline.evaluation.storage import Location, checksum

_OPEN, _CLOSE = b"\n<!-- dqn ", b" -->\n"


class Seal(Stored):
    page: str
    table: str


def sealed(page: bytes, table: bytes) -> bytes:
    return page + _OPEN + Seal(page=checksum(page), table=checksum(table)).dump().encode() + _CLOSE


def verify_report(page: Location, table: Location | None = None) -> None:
    text = page.read()
    if text.endswith(b"</html>"):  # format 1
        return
    body, _, last_line = text.rpartition(_OPEN)
    if not (body and last_line.endswith(_CLOSE)):
        raise Damaged(f"{page} is damaged: it does not end with its checksum.")
    seal = Seal.parse(last_line.removesuffix(_CLOSE), str(page))
    if seal.page != checksum(body):
        raise Damaged(f"{page} is damaged: its checksum does not fit.")
    if table and seal.table != checksum(table.read()):
        raise Damaged(f"{table} is damaged: its checksum does not fit.")
