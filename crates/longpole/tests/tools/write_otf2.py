"""Writes the archive that a JSON file describes, through the reference library.

Each record is the name of one of the library's writing functions and then its arguments. Among those,
text stands for the id of a string, and {"ENUM": NAME} for a constant. Ids of strings are sparse.
"""

import json
import sys
import zlib

import _otf2 as otf2

description_path, name = sys.argv[1:]
with open(description_path) as file:
    description = json.load(file)

CHUNK_BYTES = 1 << 18
archive = otf2.Archive_Open(
    ".", name, otf2.FILEMODE_WRITE, CHUNK_BYTES, CHUNK_BYTES, otf2.SUBSTRATE_POSIX, otf2.COMPRESSION_NONE
)
callbacks = otf2.FlushCallbacks(pre_flush=lambda *_: otf2.FLUSH, post_flush=None)
otf2.Archive_SetFlushCallbacks(archive, callbacks, None)
otf2.Archive_SetSerialCollectiveCallbacks(archive)
definitions = otf2.Archive_GetGlobalDefWriter(archive)
strings = {}


def convert(argument):
    if isinstance(argument, str):
        if argument not in strings:
            strings[argument] = zlib.crc32(argument.encode())
            otf2.GlobalDefWriter_WriteString(definitions, strings[argument], argument)
        return strings[argument]
    if isinstance(argument, dict):
        return getattr(otf2, argument["ENUM"])
    return argument


for kind, *arguments in description["definitions"]:
    getattr(otf2, f"GlobalDefWriter_Write{kind}")(definitions, *map(convert, arguments))

otf2.Archive_OpenEvtFiles(archive)
otf2.Archive_OpenDefFiles(archive)
for location, records in description["locations"].items():
    events = otf2.Archive_GetEvtWriter(archive, int(location))
    local = otf2.Archive_GetDefWriter(archive, int(location))
    attributes = otf2.AttributeList_New()
    for kind, *arguments in records:
        arguments = [convert(argument) for argument in arguments]
        if kind.startswith("Add"):
            getattr(otf2, f"AttributeList_{kind}")(attributes, *arguments)
        elif kind == "ClockOffset":
            otf2.DefWriter_WriteClockOffset(local, *arguments)
        elif kind == "MappingTable":
            mapping, ids, may_be_sparse = arguments
            otf2.DefWriter_WriteMappingTable(local, mapping, otf2.IdMap_CreateFromUint64Array(ids, may_be_sparse))
        elif kind == "Metric":
            time, metric, count, fraction = arguments
            values = [otf2.MetricValue(unsigned_int=count), otf2.MetricValue(floating_point=fraction)]
            otf2.EvtWriter_Metric(events, attributes, time, metric, [otf2.TYPE_UINT64, otf2.TYPE_DOUBLE], values)
        else:
            getattr(otf2, f"EvtWriter_{kind}")(events, attributes, *arguments)
    otf2.Archive_CloseDefWriter(archive, local)
otf2.Archive_CloseDefFiles(archive)
otf2.Archive_CloseEvtFiles(archive)
otf2.Archive_Close(archive)
