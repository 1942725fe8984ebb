"""Paths and URLs: the one place that turns them into file systems.

A zip is a folder whose name ends in `!`, on any store: `s3://bucket/delivery.zip!/frames/1.tif`.
"""

import errno
import io
import os
import posixpath
import re
import shutil
import tempfile
import uuid
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem

from orbitrack.errors import SceneError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_REQUESTS = 10
"""At once, which is the size of botocore's connection pool."""

_REMOTE = re.compile(r"(?!file://|local://)[a-zA-Z][\w+.:-]+://")
_S3, _WEB = ("s3://", "s3a://"), ("http://", "https://")
_LOGIN = re.compile(r"(?<=://)(?:[^/\s@:]*:(?!\d+/)\S*|[^/\s]+)@")
# In these object stores, a question mark is part of a key.
_QUERY = re.compile(r"(\b(?!s3a?:|gc?s:)\w+://[^\s?]*)\?[^\s'\"]*[^\s'\":,.)]")
_IN_ZIP = re.compile(r"(?is)(.*?\.zip)!(?:/(.*))?")
_FSSPEC_ZIP = re.compile(r"(?is)zip://(.*?)::(.*\.zip(?:\?.*)?)")
_SYSTEM_FOLDERS = ("lost+found", "__MACOSX", "@eaDir")
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_BLOCK_BYTES = 2**17
_SPOOL_BYTES = 2**26
_MAX_WEB_DEPTH = 16  # A server that follows a looping link shows folders without end.


class ArchivedError(SceneError):
    """A file is in cold storage. Restoring it does not change its listing, so every run must try again."""

    def __str__(self) -> str:
        return f"{redact(self.args[0])} is in cold storage; restore it"


class Entry(NamedTuple):
    """A file in a listing."""

    name: str
    """The path below the listed folder. Empty if the file itself was listed."""
    size: int
    version: str
    """The ETag, or else the modification time. In a zip, the checksum."""
    modified: float


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def is_local(url: str) -> bool:
    """Whether the operating system can open it."""
    return is_on_this_machine(url) and not in_zip(url)


def is_on_this_machine(url: str) -> bool:
    """Like `is_local`, but the inside of a local zip counts too."""
    return not _REMOTE.match(url)


def in_zip(url: str) -> tuple[str, str] | None:
    """For a place inside a zip, the zip's URL and the path within it."""
    path, query = _split_query(url)
    if "!" not in path or not (match := _IN_ZIP.fullmatch(path)):
        return None
    member = match[2] or ""
    return match[1] + query, unquote(member) if url.startswith(_WEB) else member


def inside(zip_url: str) -> str:
    """The URL of the top folder inside a zip."""
    return "!".join(_split_query(zip_url))


def absolute(url: str) -> str:
    """One spelling for each place, which means the same from any working directory."""
    if chain := _FSSPEC_ZIP.fullmatch(url):
        return join(inside(absolute(chain[2])), chain[1].strip("/"))
    if zipped := in_zip(url):
        return join(inside(absolute(zipped[0])), zipped[1].strip("/"))
    if is_local(url):
        return str(Path(re.sub(r"^(file|local)://", "", url)).expanduser().resolve())
    path, query = _split_query(url)
    return path.rstrip("/") + query


def join(url: str, *names: str) -> str:
    """The URL of a path below a folder. Names are plain text, which is escaped for the web."""
    path, query = _split_query(url)
    parts = (quote(name, safe="/!") if url.startswith(_WEB) else name for name in names if name)
    return "/".join([path.rstrip("/"), *parts]) + query or url


def split(url: str) -> tuple[str, str]:
    """The folder's URL and the last name, which `join` puts together again."""
    path, query = _split_query(url)
    folder, name = posixpath.split(path)
    return folder + query, unquote(name) if url.startswith(_WEB) else name


def filesystem(url: str) -> tuple[AbstractFileSystem, str]:
    """The file system that holds `url`, and the path on it. Listings are never cached."""
    if zipped := in_zip(url):
        return _open_zip(zipped[0]), zipped[1]
    if is_local(url):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(url)
    if url.startswith(_WEB):
        # Left to itself, aiohttp rewrites escapes, which breaks a signed URL.
        return fsspec.filesystem("https", encoded=True), quote(url, safe="%/:?#[]@!$&'()*+,;=~")
    options: dict[str, Any] = {"use_listings_cache": False}
    head, rest = url, ""
    if url.startswith(_S3):
        if _LOGIN.search(url):
            raise UsageError(f"{redact(url)}: give S3 keys in the AWS environment variables, not in the URL")
        options["max_concurrency"] = 1  # With more, s3fs asks for an object's size before each GET.
    if "::" in url and url.count("://") == 1 and "::" not in url.partition("://")[0]:
        head, rest = url[: url.index("::")], url[url.index("::") :]  # Part of a key, and not fsspec's chain.
    try:
        fs, path = fsspec.url_to_fs(head + "_" * bool(rest), **options)
    except (ValueError, ImportError) as error:
        raise UsageError(redact(f"can't open {url}: {error}")) from None
    return fs, path[:-1] + rest.rstrip("/") if rest else path


def read_bytes(url: str, limit: int | None = None) -> bytes:
    """The file, or its first `limit` bytes."""
    if is_local(url):
        # Not pathlib, which takes longer than reading a frame's header does.
        with open(os.path.expanduser(url.removeprefix("file://")), "rb") as file:  # noqa: PTH111, PTH123
            return file.read(limit)
    fs, path = filesystem(url)
    try:
        with _named_refusals(url):
            data: bytes = fs.cat_file(path, end=limit)
    except Exception as error:
        if http_status(error) == 416:  # An empty file has no range to give.
            return b""
        raise
    return data[:limit]  # A web server may ignore the range.


def open_file(url: str, block_size: int = _BLOCK_BYTES) -> IO[bytes]:
    """Open a file for reading and seeking. Where its store can't seek, this reads a temporary copy."""
    fs, path = filesystem(url)
    if is_local(url):
        return Path(path).open("rb")
    with _named_refusals(url):
        file: Any = fs.open(path, block_size=block_size)
        if not in_zip(url) and (not url.startswith(_WEB) or _serves_ranges(file)):
            return file  # type: ignore[no-any-return]
        file.close()
        return _temporary_copy(fs.open(path, block_size=0))


def read_pieces(url: str, starts: Iterable[int], length: int) -> list[bytes]:
    """Up to `length` bytes from each of these places in a file. An object store is asked for them at once."""
    if is_on_this_machine(url) or in_zip(url) or url.startswith(_WEB):
        pieces = []
        with open_file(url) as file:
            for start in starts:
                file.seek(start)
                pieces.append(file.read(length))
        return pieces
    fs, path = filesystem(url)
    with _named_refusals(url):
        return list(prefetch(lambda start: fs.cat_file(path, start=start, end=start + length), starts, url))


def local_copy(url: str) -> IO[bytes]:
    """Open a file that is to be read whole. A remote one is fetched first, so no read can fail on the way."""
    return open_file(url) if is_local(url) else _temporary_copy(open_file(url, _SPOOL_BYTES))


def _temporary_copy(source: IO[bytes]) -> IO[bytes]:
    """A file with the rest of `source`, which is then closed."""
    copy = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
    with source:
        shutil.copyfileobj(source, copy, 2**22)
    copy.seek(0)
    return copy


def http_status(error: BaseException | None) -> int | None:
    """The status of the answer behind an error of s3fs or aiohttp."""
    while error is not None:
        if isinstance(response := getattr(error, "response", None), dict):
            return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
        if isinstance(status := getattr(error, "status", None), int):
            return status
        error = error.__cause__
    return None


def is_archived(error: BaseException | None) -> bool:
    """Whether S3 refused a read because the object is in Glacier, and not for want of permission."""
    return error is not None and (
        "InvalidObjectState" in str(error) or is_archived(error.__cause__ or error.__context__)
    )


def prefetch(
    work: Callable[[Item], Result], items: Iterable[Item], url: str, depth: int = MAX_REQUESTS
) -> Iterator[Result]:
    """Like `map`, for work that reads from the store of `url`. If that is remote, `depth` run at once."""
    if is_on_this_machine(url):
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(depth) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) == depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def write_bytes(url: str, data: bytes | IO[bytes]) -> None:
    """Write a file so that readers meet the old one or the whole new one. An open file is copied whole."""
    fs, path = filesystem(url)
    source = io.BytesIO(data) if isinstance(data, bytes) else data
    size = source.seek(0, os.SEEK_END)
    source.seek(0)
    if not is_local(url):
        if size <= _SPOOL_BYTES or isinstance(data, bytes):
            fs.pipe_file(path, source.read())
            return
        with tempfile.NamedTemporaryFile() as named:  # A store uploads in parts only from a path.
            shutil.copyfileobj(source, named, 2**22)
            named.flush()
            fs.put_file(named.name, path)
        return
    if Path(url).is_fifo() or Path(url).is_char_device():  # Such as /dev/stdout, which must not be replaced.
        Path(url).write_bytes(source.read())
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(source, file, 2**22)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove(url: str) -> None:
    """Delete a file or a whole folder, if it is there. Unlike fsspec's `rm`, this expands no wildcards."""
    fs, path = filesystem(url)
    if not is_local(url):
        for name in fs.find(path):
            fs.rm_file(name)
    elif Path(path).is_dir():
        shutil.rmtree(path)
    else:
        Path(path).unlink(missing_ok=True)


def walk(url: str) -> list[Entry]:
    """Every file at or below `url`, outside hidden folders, by name. Raises rather than list a part.

    Raises:
        ValueError: `url` lies in a zip that can't be read.
    """
    if zipped := in_zip(url):
        found = _walk_zip(*zipped)
    elif is_local(url):
        root = Path(absolute(url))
        return sorted(_walk_folder(str(root), "", ()) if root.is_dir() else _local_file(root, ""))
    elif url.startswith(_WEB):
        found = list(_walk_web(url, ""))
    else:
        fs, path = filesystem(url)
        try:
            listing = fs.find(path, detail=True)
        except FileNotFoundError:
            return []
        found = [
            _remote_entry(name[len(path.rstrip("/")) + 1 :], info)
            for name, info in listing.items()
            if info["type"] == "file" and not name.endswith("/")
        ]
    return sorted(entry for entry in found if not any(map(_is_hidden, entry.name.split("/")[:-1])))


def stat(url: str) -> Entry | None:
    """The file at `url`, or None if there is none or it is a folder."""
    if in_zip(url):
        return next((entry for entry in walk(url) if not entry.name), None)
    if is_local(url):
        return None if Path(url).is_dir() else next(_local_file(Path(url), ""), None)
    info = _info(url)
    return _remote_entry("", info) if info.get("type") == "file" else None


def list_names(folder: str) -> list[str]:
    """The names in a folder, or none if its store does not list it to this user."""
    fs, path = filesystem(folder)
    with suppress(FileNotFoundError, PermissionError):
        if folder.startswith(_WEB):
            return _links(folder)
        return [posixpath.basename(name.rstrip("/")) for name in fs.ls(path, detail=False)]
    return []


def _split_query(url: str) -> tuple[str, str]:
    path, mark, query = url.partition("?")
    return (path, mark + query) if url.startswith(_WEB) else (url, "")


@contextmanager
def _named_refusals(url: str) -> Iterator[None]:
    """Say which file was refused, which a store's own message doesn't."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PermissionError) or http_status(error) in (401, 403):
            raise PermissionError(errno.EACCES, redact(str(error.__cause__ or error)), redact(url)) from None
        # fsspec calls a web page missing whatever went wrong, so that an outage would look like a deletion.
        is_disguised = isinstance(error, FileNotFoundError) and url.startswith(_WEB) and error.__cause__
        if is_disguised and http_status(error) not in (404, 410):
            raise OSError(redact(f"{url}: {error.__cause__}")) from None
        raise


def _info(url: str) -> dict[str, Any]:
    """What the store says of a place, which is nothing if it is absent. A web page counts as a folder."""
    fs, path = filesystem(url)
    try:
        with _named_refusals(url):
            info: dict[str, Any] = fs.info(path)
    except FileNotFoundError:
        return {}
    return info | {"type": "directory"} if info.get("mimetype") == "text/html" else info


def _serves_ranges(file: Any) -> bool:
    try:
        file.seek(max(file.size or 1, 2) - 1)
        file.read(1)
        file.seek(0)
    except ValueError:
        return False
    return True


def _links(folder: str) -> list[str]:
    """The names that a folder's index page links to, without its sorting buttons and other sites."""
    fs, path = filesystem(_split_query(folder)[0].rstrip("/") + "/")
    with _named_refusals(folder):
        links = [link.removeprefix(path).removeprefix("./") for link in fs.ls(path, detail=False)]
    return sorted({unquote(link.rstrip("/")) for link in links if re.fullmatch(r"[^/?#.][^/?#]*/?", link)})


def _walk_web(url: str, name: str, info: dict[str, Any] | None = None) -> Iterator[Entry]:
    info = _info(url) if info is None else info
    if info.get("type") == "file":
        yield _remote_entry(name, info)
    elif info and name.count("/") < _MAX_WEB_DEPTH and not re.search(r"(?i)\.html?$", name):
        links = _links(url)
        for link, child in zip(links, prefetch(lambda link: _info(join(url, link)), links, url), strict=True):
            yield from _walk_web(join(url, link), posixpath.join(name, link), child)


class _Zip(ZipFileSystem):  # type: ignore[misc]
    """Made from a URL alone, so that it can be pickled."""

    def __init__(self, url: str) -> None:
        try:
            super().__init__(open_file(url))
        except zipfile.BadZipFile as error:
            if isinstance(error.__context__, OSError):  # zipfile takes a store's error for damage.
                raise error.__context__ from error.__context__.__cause__
            raise ValueError("it is not a whole zip file") from None


_open_zip = lru_cache(maxsize=4)(_Zip)


def _walk_zip(url: str, folder: str) -> list[Entry]:
    _open_zip.cache_clear()  # The file may have been replaced.
    if not (whole := stat(url)):
        return []
    archive, prefix = _open_zip(url), f"{folder}/".lstrip("/")
    members = [m for m in archive.zip.infolist() if f"{m.filename}/".startswith(prefix) and not m.is_dir()]
    if any(member.flag_bits & 1 or member.compress_type not in _ZIP_METHODS for member in members):
        raise ValueError("it is encrypted, or compressed by an unusual method; unpack it")
    return [Entry(m.filename[len(prefix) :], m.file_size, str(m.CRC), whole.modified) for m in members]


def _is_hidden(folder: str) -> bool:
    return folder.startswith(".") or folder in _SYSTEM_FOLDERS


def _walk_folder(folder: str, prefix: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[Entry]:
    """Unlike fsspec's walk, this follows links and lets an unreadable folder raise."""
    try:
        status, children = Path(folder).stat(), list(os.scandir(folder))
    except FileNotFoundError:  # Removed since its parent was listed.
        return
    identity = status.st_dev, status.st_ino
    if identity in ancestors:
        return
    for child in children:
        if not child.is_dir():
            yield from _local_file(child, prefix + child.name)
        elif not _is_hidden(child.name):
            yield from _walk_folder(child.path, f"{prefix}{child.name}/", (*ancestors, identity))


def _local_file(file: Path | os.DirEntry[str], name: str) -> Iterator[Entry]:
    # A broken link is listed, so that reading it fails instead of leaving a silent gap.
    for follow_symlinks in True, False:
        try:
            status = file.stat(follow_symlinks=follow_symlinks)
        except FileNotFoundError:
            continue
        yield Entry(name, status.st_size, str(status.st_mtime_ns), status.st_mtime)
        return


def _remote_entry(name: str, info: dict[str, Any]) -> Entry:
    stamp = next(filter(None, map(info.get, ("LastModified", "last_modified", "mtime", "created"))), 0)
    if "Last-Modified" in info:
        stamp = parsedate_to_datetime(info["Last-Modified"])
    modified = stamp.timestamp() if isinstance(stamp, datetime) else float(stamp)
    size = info["size"] or 0
    if info["size"] is None and info["name"].startswith(_WEB):  # The server sends it in chunks.
        with open_file(info["name"]) as file:
            size = file.seek(0, os.SEEK_END)
    return Entry(name, size, str(info.get("ETag") or info.get("etag") or modified), modified)
