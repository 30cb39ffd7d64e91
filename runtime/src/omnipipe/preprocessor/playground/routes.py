"""The page at `/`, and its scripts and styles under `/playground/`. They need no API key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # The browser itself then refuses inline scripts, and anything from another host.
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def playground_routes() -> APIRouter:
    router = APIRouter()
    files = {file.name: file for file in _FOLDER.iterdir() if file.suffix in _MEDIA_TYPES}

    @router.get("/playground/{name}")
    def asset(name: str) -> Response:
        if not (file := files.get(name)):
            raise HTTPException(404)
        return Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    @router.get("/")
    def page() -> Response:
        return asset("index.html")

    return router
