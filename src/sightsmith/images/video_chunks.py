"""Telling from a video file's chunks whether it is whole.

Most video files are chains of chunks, each of which states its length. FFmpeg passes over a break in such a chain
without a word, and a header's duration is too often false to tell of one.
"""

import os
import re
import struct
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import BinaryIO, NamedTuple

_HEADER_BYTES = 24  # No chunk has a longer header.
_CHUNK_NAME = re.compile(rb"[\x20-\x7e\xa9]{4}")
_UNKNOWN_RIFF_LENGTHS = (0, 0xFFFFFFFF)  # A program that writes to a pipe cannot go back to fill in a length.
# The lengths that a transport stream's packets may have, each with the position of the byte that marks a packet.
_TRANSPORT_LAYOUTS = {188: 0, 192: 4, 204: 0}
_SYNC_BYTE = b"\x47"
_PACKETS_PER_READ = 4096


class Fault(Enum):
    """What is wrong with a video file."""

    CUT = auto()
    DAMAGED = auto()
    CUT_OR_DAMAGED = auto()


class _Chunk(NamedTuple):
    """What a chunk's header says."""

    length: int  # in bytes, with the header; 0 if the chunk lasts to the end of the file
    step: int  # the bytes from its start to the next header, which lies within it if it holds other chunks


def find_chunk_fault(file: BinaryIO, format_name: str) -> Fault | None:
    """Return the fault in the chain of a file's chunks, or None if it has none or its format has no such chain."""
    file_size = file.seek(0, os.SEEK_END)
    if format_name == "mpegts":
        return _find_transport_fault(file, file_size)
    if format_name not in _HEADER_READERS:
        return None

    position = 0
    while position < file_size:
        file.seek(position)
        header = file.read(_HEADER_BYTES)
        chunk = _HEADER_READERS[format_name](header.ljust(_HEADER_BYTES, b"\0"))
        if chunk is None and len(header) == _HEADER_BYTES:
            return Fault.DAMAGED
        if chunk is None:  # A few zeros at the end are padding, and anything else is the start of a header.
            return Fault.CUT if any(header) else None
        if position + chunk.length > file_size:
            return Fault.CUT
        position += chunk.step or file_size
    return None


def _find_transport_fault(file: BinaryIO, file_size: int) -> Fault | None:
    """Return the fault in an MPEG transport stream, whose chunks are packets of one length."""
    for packet_length, sync_position in _TRANSPORT_LAYOUTS.items():
        file.seek(0)
        blocks = iter(partial(file.read, _PACKETS_PER_READ * packet_length), b"")
        if not any(block[sync_position::packet_length].strip(_SYNC_BYTE) for block in blocks):
            return Fault.CUT if file_size % packet_length else None
    return Fault.DAMAGED


def _read_mp4_header(header: bytes) -> _Chunk | None:
    """Read the header of a box at the top level of an MP4 or MOV file. Return None if these bytes are not one."""
    length, name, long_length = struct.unpack_from(">I4sQ", header)
    if not _CHUNK_NAME.fullmatch(name):
        return None
    if length == 1:
        length = long_length
    return _Chunk(length, length)


def _read_avi_header(header: bytes) -> _Chunk | None:
    """Read the header of a chunk of an AVI file. Return None if these bytes are not one."""
    name, data_length = struct.unpack_from("<4sI", header)
    if not _CHUNK_NAME.fullmatch(name):
        return None
    length = 8 + data_length
    if name in (b"RIFF", b"LIST"):
        return _Chunk(0 if data_length in _UNKNOWN_RIFF_LENGTHS else length, step=12)
    return _Chunk(length, step=length + length % 2)  # Chunks are padded to an even length.


def _read_wmv_header(header: bytes) -> _Chunk:
    """Read the header of an object at the top level of a WMV file. Its data is the last one that matters."""
    name, length = struct.unpack_from("<16sQ", header)
    is_file_header = name.startswith(b"\x30\x26\xb2\x75")
    return _Chunk(length, step=length if is_file_header else 0)


def _read_flv_header(header: bytes) -> _Chunk | None:
    """Read the header of an FLV file or of one of its tags. Return None if these bytes are neither."""
    if header.startswith(b"FLV"):
        length = int.from_bytes(header[5:9])
    elif header[0] in (8, 9, 18):  # sound, video and metadata
        length = 11 + int.from_bytes(header[1:4])
    else:
        return None
    return _Chunk(length, step=length + 4)  # Each is followed by four bytes for reading backwards.


def _read_mpeg_header(header: bytes) -> _Chunk | None:
    """Read the header of a pack or a packet of an MPEG program stream. Return None if these bytes are neither."""
    padding = len(header) - len(header.lstrip(b"\0")) - 2  # A Video CD has up to 20 zeros after a packet.
    if 0 < padding <= 20:
        return _Chunk(padding, padding)
    if not header.startswith(b"\0\0\1"):
        return None

    if header[3] == 0xB9:  # the end of a stream
        length = 4
    elif header[3] == 0xBA:  # a pack's header, which is longer in MPEG-2 than in MPEG-1
        is_mpeg_2 = header[4] >> 6 == 1
        length = 14 + header[13] % 8 if is_mpeg_2 else 12
    else:
        length = 6 + int.from_bytes(header[4:6])
    return _Chunk(length, length)


# The keys are FFmpeg's names for the formats.
_HEADER_READERS: dict[str, Callable[[bytes], _Chunk | None]] = {
    "mov,mp4,m4a,3gp,3g2,mj2": _read_mp4_header,
    "avi": _read_avi_header,
    "asf": _read_wmv_header,
    "flv": _read_flv_header,
    "mpeg": _read_mpeg_header,
}
