"""Serves the static files from memory, so that starting the web process writes nothing."""

import gzip
import mimetypes
import re
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.cache import get_conditional_response

from dashboard.web.middleware import RequestHandler

MAX_AGE_SECONDS = 60  # File names have no content hash, so browsers revalidate after this.
ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))")


@dataclass
class StaticFile:
    content: bytes
    content_type: str

    @cached_property
    def compressed_content(self) -> bytes:
        return gzip.compress(self.content, mtime=0)

    @cached_property
    def etag(self) -> str:
        return f'W/"{sha256(self.content).hexdigest()[:32]}"'


def serve_static_files(get_response: RequestHandler) -> RequestHandler:
    files = _load_static_files()

    def middleware(request: HttpRequest) -> HttpResponse:
        file = files.get(request.path_info)
        if file is None or request.method not in {"GET", "HEAD"}:
            return get_response(request)
        is_compressed = ACCEPTS_GZIP.search(request.headers.get("Accept-Encoding", ""))
        content = file.compressed_content if is_compressed else file.content
        headers = {
            "Content-Type": file.content_type,
            "Content-Length": str(len(content)),
            "Cache-Control": f"max-age={MAX_AGE_SECONDS}, public",
            "ETag": file.etag,
            "Vary": "Accept-Encoding",
            "X-Content-Type-Options": "nosniff",
        }
        if is_compressed:
            headers["Content-Encoding"] = "gzip"
        response = HttpResponse(content, headers=headers)
        return get_conditional_response(request, file.etag, response=response) or response

    return middleware


@cache
def _load_static_files() -> dict[str, StaticFile]:
    """Return every file by URL path. A request's path is never joined to a directory."""
    files = {}
    for directory in map(Path, settings.STATICFILES_DIRS):
        for path in filter(Path.is_file, directory.rglob("*")):
            content_type = mimetypes.guess_file_type(path)[0] or "text/plain"
            if content_type.startswith("text/"):
                content_type += "; charset=utf-8"
            url_path = f"/static/{path.relative_to(directory).as_posix()}"
            files[url_path] = StaticFile(path.read_bytes(), content_type)
    return files
