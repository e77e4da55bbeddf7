"""Skips the tags that programs put before and after audio."""

import re

from streamd.audio.piece import Data

_ID3V2 = re.compile(rb"ID3[\x02-\x04]\0(.)([\0-\x7f]{4})", re.DOTALL)
_ID3V1 = re.compile(rb"TAG\+.{223}(?=TAG)|TAG.{125}", re.DOTALL)
_APE = re.compile(rb"APETAGEX....(....)....(....)", re.DOTALL)
_LYRICS = re.compile(rb"LYRICSBEGIN.{0,100000}?LYRICS(?:END|200)", re.DOTALL)
_ID3V2_HAS_FOOTER, _APE_IS_HEADER = 0x10, 0x20


def after_tags(data: Data, at: int) -> int:
    """A tag that claims more bytes than there are is not one."""
    while at < (end := _end_of_tag(data, at)) <= len(data):
        at = end
    return at


def _end_of_tag(data: Data, at: int) -> int:
    if tag := _ID3V2.match(data, at):
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[2])))
        return tag.end() + size + (10 if tag[1][0] & _ID3V2_HAS_FOOTER else 0)
    if tag := _APE.match(data, at):
        return at + 32 + (int.from_bytes(tag[1], "little") if tag[2][3] & _APE_IS_HEADER else 0)
    tag = _ID3V1.match(data, at) or _LYRICS.match(data, at)
    return tag.end() if tag else at
