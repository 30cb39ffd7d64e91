"""GET requests for media: guarded at every redirect, with the URL sent as it was written."""

import contextlib
import errno
import os
import socket
import ssl
import string
import urllib.request
from collections.abc import AsyncIterator, Callable
from ipaddress import ip_network
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

from omnipipe import __version__
from omnipipe.preprocessor.fetch.guard import HostList, as_address
from omnipipe.protocol.errors import RequestError

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADER_KIB = 64
_HEADER_BYTES = _HEADER_KIB * 1024 + 256  # aiohttp counts the name too
_MOST_HEADERS = 256
_NOT_PUBLIC = "not a public address"
_HEADERS = {"User-Agent": f"omnipipe/{__version__}", "Accept-Encoding": "identity"}


class Web:
    def __init__(self, allowed: HostList) -> None:
        self._allowed = allowed
        self._proxies = urllib.request.getproxies_environment()
        tls = ssl.create_default_context()  # reads SSL_CERT_FILE and SSL_CERT_DIR
        if bundle := os.environ.get("REQUESTS_CA_BUNDLE"):
            tls.load_verify_locations(bundle)
        # Two pools, so that a connection made on trust is never reused for another host's sake.
        # The queue bounds them; a limit here would let one slow origin hold up all others.
        self._trusting = _session(aiohttp.TCPConnector(ssl=tls, limit=0))
        self._guarded = _session(
            aiohttp.TCPConnector(ssl=tls, limit=0, socket_factory=self._socket)
        )

    async def close(self) -> None:
        await self._trusting.close()
        await self._guarded.close()

    @contextlib.asynccontextmanager
    async def get(
        self, text: str, etag_of: Callable[[URL], str | None], as_range: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The response at the end of any redirects: 200, or 304 if `etag_of` gave a current tag.

        `as_range` asks for the whole file as a range, so the status may be 206 or 416 as well.
        """
        stale: URL | None = None
        for _ in range(_MAX_REDIRECTS + 1):
            url = _verbatim(text)
            headers, accepted = {}, [200]
            if (etag := etag_of(url)) and url != stale:
                headers["If-None-Match"] = etag
                accepted.append(304)
            if as_range:
                headers["Range"] = "bytes=0-"
                accepted += (206, 416)
            try:
                async with await self._request(url, headers) as response:
                    if response.status in _REDIRECTS and "Location" in response.headers:
                        text = _resolve(text, response.headers["Location"])
                        continue
                    if response.status not in accepted:
                        raise _bad_status(url, response.status)
                    # If-None-Match also matches a tag that has turned weak, whose bytes may differ.
                    if response.status == 304 and response.headers.get("ETag", etag) != etag:
                        stale = url
                        continue
                    yield response
                    return
            except (aiohttp.ClientError, ValueError) as error:
                raise _explained(error, url) from None
        raise failed(f"the URL redirects more than {_MAX_REDIRECTS} times")

    @contextlib.asynccontextmanager
    async def get_range(
        self, url: URL, etag: str, start: int, end: int
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """From the URL at which `get` ended: 200 or 206, or a status that tells of a change.

        A redirect is such a status, since it leads to another file whatever that file's tag.
        """
        headers = {"Range": f"bytes={start}-{end - 1}", "If-Match": etag}
        try:
            async with await self._request(url, headers) as response:
                if response.status not in (200, 206, 412, 416, *_REDIRECTS):
                    raise _bad_status(url, response.status)
                yield response
        except (aiohttp.ClientError, ValueError) as error:
            raise _explained(error, url) from None

    async def _request(self, url: URL, headers: dict[str, str]) -> aiohttp.ClientResponse:
        host = url.raw_host or ""
        listed, proxy = self._allowed.lists(host), self._proxy_for(url)
        if proxy and not listed:
            raise _forbidden(f"{host} is behind a proxy, which hides its address")
        if not listed and as_address(host) and not self._allowed.permits(host):
            raise _forbidden(f"{host} is {_NOT_PUBLIC}")
        session = self._trusting if listed else self._guarded
        return await session.get(url, headers=headers, proxy=proxy, allow_redirects=False)

    def _socket(self, destination: aiohttp.AddrInfoType) -> socket.socket:
        """Checking here, as the socket is made, leaves no time for a name to change its address."""
        family, kind, protocol, _, address = destination
        if not self._allowed.permits(str(address[0])):
            raise OSError(errno.EACCES, _NOT_PUBLIC)
        return socket.socket(family, kind, protocol)

    def _proxy_for(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme)
        if not proxy or _bypasses(url, self._proxies.get("no", "")):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        max_line_size=_HEADER_BYTES,
        max_field_size=_HEADER_BYTES,
        max_headers=_MOST_HEADERS,
    )


def _bypasses(url: URL, no_proxy: str) -> bool:
    host = url.raw_host or ""
    address = as_address(host)
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry == "*" or name in (host, f"{host}:{url.port}") or host.endswith(f".{name}"):
            return True
        with contextlib.suppress(ValueError):
            if address and address in ip_network(entry, strict=False):
                return True
    return False


def _verbatim(text: str) -> URL:
    """Signatures cover the path and query as written, so escape only what HTTP cannot carry."""
    try:
        parts, parsed = urlsplit(text), URL(text)
        if parsed.scheme not in ("http", "https") or not parsed.raw_host:
            raise ValueError
        return URL.build(
            scheme=parsed.scheme,
            authority=parsed.raw_authority,
            path=quote(parts.path or "/", safe=string.punctuation, errors="surrogateescape"),
            query_string=quote(parts.query, safe=string.punctuation, errors="surrogateescape"),
            encoded=True,
        )
    except (ValueError, IndexError):
        message = "the URL, or one that it redirects to, is not a valid http or https URL"
        raise RequestError(message, "invalid_source") from None


def _resolve(base: str, location: str) -> str:
    return location if urlsplit(location).scheme else urljoin(base, location)


def _explained(error: Exception, url: URL) -> RequestError:
    """aiohttp's own messages quote whole URLs, with any credentials."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return failed(f"the TLS certificate of {url.host} is not trusted")
        case aiohttp.ClientConnectorDNSError():
            return failed(f"the name {error.host} does not resolve")
        case aiohttp.ClientConnectorError() if _NOT_PUBLIC in str(error.os_error):
            return _forbidden(f"{url.host} leads to what is {_NOT_PUBLIC}")
        case aiohttp.ClientProxyConnectionError():
            return failed("the server's proxy cannot be reached")
        case aiohttp.ClientHttpProxyError():
            return failed(f"the proxy answered for {url.host} with HTTP status {error.status}")
        case aiohttp.ClientConnectorError():
            return failed(f"cannot connect to {url.host} on port {url.port}")
        case aiohttp.ClientResponseError() if f"more than {_HEADER_BYTES} bytes" in error.message:
            return failed(f"{url.host} sent a header that is over the limit of {_HEADER_KIB} KiB")
        case aiohttp.ClientResponseError() if "Too many headers" in error.message:
            return failed(f"{url.host} sent more headers than the limit of {_MOST_HEADERS}")
        case aiohttp.ClientPayloadError():
            return failed(f"the download from {url.host} broke off")
    return failed(f"the request to {url.host} failed ({type(error).__name__})")


def _bad_status(url: URL, status: int) -> RequestError:
    return failed(f"{url.host} answered with HTTP status {status}")


def changed() -> RequestError:
    message = "the URL's content changed during the request; send it again"
    return RequestError(message, "source_changed", 409)


def failed(message: str) -> RequestError:
    return RequestError(message, "fetch_failed")


def _forbidden(reason: str) -> RequestError:
    return RequestError(f"{reason}; the server's --allowed-hosts can admit it", "source_forbidden")
