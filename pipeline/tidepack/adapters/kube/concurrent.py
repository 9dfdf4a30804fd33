"""Sends many small requests at once from one thread. A thread for each would take three times the CPU."""

import asyncio
import ssl
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
from yarl import URL

_CONNECTIONS = 32  # for the process, however many pods wait
_Reply = tuple[int, bytes, str]  # the status, which is 0 if no answer came, the body and the reason


class ConcurrentSender:
    """Any thread may call it. `settings` is the kubernetes client's Configuration."""

    def __init__(self, settings: Any, proxy: str | None, connect_seconds: float, read_seconds: float) -> None:
        self._host, self._server_name = str(URL(settings.host)).rstrip("/"), settings.tls_server_name or None
        tls = _tls_context(settings) if self._host.startswith("https:") else True

        async def open_session() -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=tls),
                timeout=aiohttp.ClientTimeout(sock_connect=connect_seconds, sock_read=read_seconds),
                cookie_jar=aiohttp.DummyCookieJar(),
            )

        self._proxy, self._loop = proxy, asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="binds", daemon=True).start()
        self._session = asyncio.run_coroutine_threadsafe(open_session(), self._loop).result()

    def post(self, requests: Sequence[tuple[str, bytes]], headers: Mapping[str, str]) -> list[_Reply]:
        """Each request is a path and a body. The replies are in the same order."""

        async def post_all() -> list[_Reply]:
            return await asyncio.gather(*(self._post(path, body, headers) for path, body in requests))

        return asyncio.run_coroutine_threadsafe(post_all(), self._loop).result()

    async def _post(self, path: str, body: bytes, headers: Mapping[str, str]) -> _Reply:
        try:
            async with self._session.post(
                URL(self._host + path, encoded=True),
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
                server_hostname=self._server_name,
            ) as response:
                return response.status, await response.read(), response.reason or ""
        except aiohttp.ClientResponseError as error:  # its own text has the URL, and so a proxy's password
            return 0, b"", error.message
        except (aiohttp.ClientError, OSError) as error:
            return 0, b"", str(error) or type(error).__name__


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    return context
