"""The endpoints for files: uploads, mounts, delivered files and the download host."""

import mimetypes
import re
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from email.parser import HeaderParser
from typing import TYPE_CHECKING, Any

from ._session import FakeSession
from ._wire import Json, RecordedRequest, Refusal, Reply, invalid, limit_of, object_of

if TYPE_CHECKING:
    from ._fake import FakeArk

MAX_UPLOAD = 512 * 2**20
_MAX_MOUNTED = 100 * 2**20
_MOST = {"file": 100, "memory_store": 10}
_UPLOADS = "/mnt/session/uploads/"
_DAY = 86400


@dataclass
class _File:
    record: Json
    content: bytes
    ready_at: float = 0.0


class Files:
    """Each method named after an operation answers it."""

    def __init__(self, fake: "FakeArk") -> None:
        self._fake = fake
        self._uploads: dict[str, _File] = {}
        self._copies: dict[str, _File] = {}
        self._mounted: set[tuple[str, str, str]] = set()
        self._blobs: dict[int, bytes] = {}
        self.download_host = ""
        self.links_expired = False

    def upload_file(self, request: RecordedRequest) -> Json:
        fake, now = self._fake, int(self._fake.clock.time())
        fields, filename = _form_of(request)
        content = fields.pop("file", None)
        texts = {name: value.decode(errors="replace") for name, value in fields.items()}
        if content is None or not filename:
            raise Refusal(400, "MissingParameter", "file is required. The fake fetches no url.")
        if texts.get("purpose") not in ("agent", "user_data"):
            raise invalid("purpose must be agent or user_data.")
        if len(texts.get("description", "")) > 500:
            raise invalid("description has at most 500 characters.")
        if len(content) > MAX_UPLOAD:
            raise Refusal(413, "RequestTooLarge", "The file is over 512 MB.")
        expiry = texts.get("expire_at", str(now + 7 * _DAY))
        if expiry != "-1" and not (expiry.isdecimal() and _DAY <= int(expiry) - now <= 30 * _DAY):
            raise invalid("expire_at must be 1 to 30 days ahead.")
        record = {name: texts[name] for name in ("purpose", "description") if name in texts} | {
            "id": fake._new_id("file"),
            "filename": filename,
            "bytes": len(content),
            "status": "active",
            "created_at": now,
            "expire_at": int(expiry),
        }
        if fake.processing_error is not None:
            error = {"code": "InvalidFile", "message": fake.processing_error}
            record |= {"status": "failed", "error": error}
        file = _File(record, content, fake.clock.elapsed + fake.processing_time)
        self._uploads[str(record["id"])] = file
        return self._to_json(file, processing=True)

    def list_files(self, request: RecordedRequest) -> Json:
        scope, purpose = request.param("scope_id"), request.param("purpose")
        files = [*self._delivered(scope), *(() if scope else self._uploads.values())]
        files = [file for file in files if purpose in ("", file.record["purpose"])]
        files.sort(key=lambda file: file.record["id"], reverse=request.param("order") != "asc")
        names = [file.record["id"] for file in files]
        start = names.index(after) + 1 if (after := request.param("after")) in names else 0
        page = [self._to_json(f) for f in files[start : start + limit_of(request, 100, 100)]]
        return {
            "object": "list",
            "data": page or None,
            "has_more": start + len(page) < len(files),
            "first_id": page[0]["id"] if page else "",
            "last_id": page[-1]["id"] if page else "",
        }

    def get_file(self, request: RecordedRequest, file_id: str) -> Json:
        return self._to_json(self._find(file_id))

    def delete_file(self, request: RecordedRequest, file_id: str) -> Json:
        if self._uploads.pop(file_id, None) is None:
            raise Refusal(404, "InvalidFile.NotFound", f"There is no upload {file_id}.")
        return {"object": "file", "id": file_id, "deleted": True}

    def add_resource(self, request: RecordedRequest, session_id: str) -> Json:
        session, body = self._fake._find(session_id), object_of(request)
        if body.get("type") != "file":
            raise invalid("Only a file can be added to a session that exists.")
        if session._ending is not None:
            raise Refusal(403, "OperationDenied.SessionTerminated", "The session has ended.")
        (resource,) = self.check_resources([body], session._record)
        if len(self._find(resource["file_id"]).content) > _MAX_MOUNTED:
            raise invalid("A mounted file has at most 100 MiB.")
        if (session_id, resource["file_id"], resource["mount_path"]) in self._mounted:
            raise invalid("The file is already mounted at that path.")
        if resource["mount_path"] in session.mounts and self._fake.refuse_taken_paths:
            raise invalid("The mount path is in use.")
        return self.attach(session, [resource])[0]

    def list_resources(self, request: RecordedRequest, session_id: str) -> Json:
        resources = self._fake._find(session_id)._record.get("resources", [])
        names = [resource["id"] for resource in resources]
        start = names.index(after) + 1 if (after := request.param("after")) in names else 0
        end = start + limit_of(request, 1000, 1000)
        more = {"next_page": names[end - 1]} if end < len(names) else {}
        return {"data": resources[start:end], "has_more": bool(more)} | more

    def download(self, request: RecordedRequest, name: str) -> Reply:
        if self.links_expired:
            return Reply(403, b"<Error><Message>Request has expired</Message></Error>")
        if (content := self._blobs.get(int(name))) is None:
            return Reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
        return _serve(content, request.headers)

    def link(self, content: bytes) -> str:
        self._blobs[id(content)] = content
        return f"{self.download_host}/downloads/{id(content)}?signature=fake-signature"

    def check_resources(self, given: Any, session_record: Json) -> list[Json]:
        """The resources with their defaults filled in, if a session with that record takes them."""
        if not isinstance(given, list):
            raise invalid("resources must be a list.")
        if given and session_record.get("environment", {}).get("config", {}).get("type") == (
            "self_hosted"
        ):
            raise invalid("A self-hosted environment takes no resources.")
        resources = [self._checked(resource) for resource in given]
        kinds = [r["type"] for r in (*session_record.get("resources", ()), *resources)]
        for kind, most in _MOST.items():
            if kinds.count(kind) > most:
                raise invalid(f"A session has at most {most} resources of type {kind}.")
        if any(resource in resources[:index] for index, resource in enumerate(resources)):
            raise invalid("A resource is given twice.")
        return resources

    def attach(self, session: FakeSession, resources: list[Json]) -> list[Json]:
        now = datetime.fromtimestamp(self._fake.clock.time(), UTC).isoformat()
        for resource in resources:
            resource |= {"id": session._new_id("sesrsc"), "created_at": now, "updated_at": now}
            if resource["type"] == "file":
                file = self._find(resource["file_id"])
                self._mounted.add((session.id, resource["file_id"], resource["mount_path"]))
                session.mounts[resource["mount_path"]] = file.content
                resource["file_id"] = self._copy(file)
        session._record.setdefault("resources", []).extend(resources)
        return resources

    def _checked(self, resource: Any) -> Json:
        match resource:
            case {"type": "file", "file_id": str(file_id)}:
                file = self._to_json(self._find(file_id))
                if file["status"] != "active":
                    raise Refusal(403, "OperationDenied.InvalidState", "The file is not active.")
                path = str(resource.get("mount_path") or file["filename"]).removeprefix("/")
                if re.search(r"[\\\x00-\x1f\x7f]", path) or {"", ".", ".."} & set(path.split("/")):
                    raise invalid("mount_path is not valid.")
                return {**resource, "mount_path": _UPLOADS + path, "access": "read_only"}
            case {"type": "tos", "tos_bucket": str(), "tos_key": str(key)} if key.endswith("/"):
                return {"access": "read_only", "mount_path": "/mnt/session/storage", **resource}
            case {"type": "memory_store", "memory_store_id": str()}:
                return {"access": "read_write", **resource}
        raise invalid("A resource needs a known type, and that type's fields.")

    def _copy(self, file: _File) -> str:
        """The id by which a session knows a file that it has mounted."""
        how = self._fake.mounted_as
        if how == "original":
            return str(file.record["id"])
        record = file.record | {"id": self._fake._new_id("file")}
        if how == "bare_copy":
            record.pop("description", None)
        if how != "hidden_copy":
            self._copies[record["id"]] = _File(record, file.content)
        return str(record["id"])

    def _find(self, file_id: str) -> _File:
        file = self._uploads.get(file_id) or self._copies.get(file_id)
        file = file or next((f for f in self._delivered("") if f.record["id"] == file_id), None)
        if file is None:
            raise Refusal(404, "InvalidFile.NotFound", f"There is no file {file_id}.")
        return file

    def _delivered(self, session_id: str) -> list[_File]:
        return [
            _File(file | {"purpose": "agent", "scope": {"type": "session", "id": name}}, content)
            for name, session in self._fake.sessions.items()
            if session_id in ("", name) and session.status != "deleted"
            for file, content, registered_at in session._files
            if registered_at <= self._fake.clock.elapsed
        ]

    def _to_json(self, file: _File, *, processing: bool = False) -> Json:
        kind = mimetypes.guess_type(file.record["filename"])[0] or "application/octet-stream"
        body = {"object": "file", "mime_type": kind} | file.record
        if processing or self._fake.clock.elapsed < file.ready_at:
            body["status"] = "processing"
            body.pop("error", None)
        if body["status"] != "active":
            del body["bytes"]
        elif body["purpose"] == "agent":
            body["download_url"] = self.link(file.content)
        return body


def _form_of(request: RecordedRequest) -> tuple[dict[str, bytes], str | None]:
    """The fields of a multipart body, and the name of its file."""
    parser = HeaderParser()
    kind = parser.parsestr(f"Content-Type: {request.headers.get('content-type', '')}")
    boundary = kind.get_boundary()
    if kind.get_content_type() != "multipart/form-data" or not boundary:
        raise invalid("The body must be multipart/form-data.")
    _, *parts = (b"\r\n" + request.body).split(b"\r\n--" + boundary.encode())
    if not parts or not parts.pop().startswith(b"--"):
        raise invalid("The multipart body has no closing boundary.")
    fields, filename = {}, None
    for part in parts:
        head, _, content = part.partition(b"\r\n\r\n")
        headers = parser.parsestr(head.decode(errors="replace").lstrip())
        fields[str(headers.get_param("name", header="content-disposition"))] = content
        filename = headers.get_filename(filename)
    return fields, filename


def _serve(content: bytes, asked: dict[str, str]) -> Reply:
    """As an object store does: one range, provided that the object is the one the caller had."""
    size, etag = len(content), f'"{zlib.crc32(content):08x}-{len(content)}"'
    headers = {"Content-Type": "application/octet-stream", "Accept-Ranges": "bytes", "ETag": etag}
    if asked.get("if-match", etag) != etag:
        return Reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
    found = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", asked.get("range", ""))
    if not found or asked.get("if-range", etag) != etag:
        return Reply(200, content, headers)
    first = int(found[1]) if found[1] else max(size - int(found[3]), 0)
    last = min(int(found[2] or size), size - 1)
    if first > last:
        return Reply(416, b"", {"Content-Range": f"bytes */{size}"})
    headers["Content-Range"] = f"bytes {first}-{last}/{size}"
    return Reply(206, content[first : last + 1], headers)
