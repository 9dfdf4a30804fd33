"""A launch worker's calls to the API server. It makes one for each pod, and libcurl takes a fifth of urllib3's CPU."""

import io
import os
import ssl
import threading
import time
from collections.abc import Mapping, Sequence
from http.client import responses
from typing import Any
from urllib.parse import urlsplit

import pycurl
import urllib3

from tidepack.adapters.kube.client import CONNECT_SECONDS, READ_SECONDS, Client, Reply, Request


class CurlClient(Client):
    """Each thread keeps connections of its own, as many as it has had requests in flight."""

    def __init__(self, kubeconfig: str = "", context: str = "", *, simulator: str = "") -> None:
        super().__init__(kubeconfig, context, simulator=simulator)
        self._threads = threading.local()

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        api = self._connected()
        if not hasattr(self._threads, "connections"):
            # The kubernetes client has applied NO_PROXY in choosing its pool manager.
            direct = type(api.rest_client.pool_manager) is urllib3.PoolManager
            self._threads.connections = _Connections(api.configuration, "" if direct else api.configuration.proxy)
        connections: _Connections = self._threads.connections
        replies = connections.exchange(requests, self._headers())
        if connections.distrusted:  # libcurl keeps the authority's file for a day, and it may have been rotated
            del self._threads.connections
        return replies


class _Connections:
    def __init__(self, settings: Any, proxy: str) -> None:
        """`settings` is the kubernetes client's Configuration."""
        self._multi, self._handles = pycurl.CurlMulti(), list[pycurl.Curl]()
        self._host, self._options = settings.host, _options(settings) | {pycurl.PROXY: proxy, pycurl.NOPROXY: ""}
        self._proxy, self._headers, self.distrusted = proxy, list[str](), False
        if settings.tls_server_name:  # libcurl verifies the name in the URL
            url = urlsplit(settings.host)
            self._host = url._replace(netloc=settings.tls_server_name).geturl()
            self._options[pycurl.CONNECT_TO] = [f"::{url.netloc}"]
            self._headers.append(f"Host: {url.netloc}")

    def exchange(self, requests: Sequence[Request], headers: Mapping[str, str]) -> list[Reply]:
        self._handles += [self._new_handle() for _ in range(len(requests) - len(self._handles))]
        bodies = {handle: io.BytesIO() for handle in self._handles[: len(requests)]}
        lines = self._headers + [f"{name}: {value}" for name, value in headers.items()]
        for (handle, body), request in zip(bodies.items(), requests, strict=True):
            handle.setopt(pycurl.URL, self._host + request.target)
            handle.setopt(pycurl.HTTPHEADER, [*lines, f"Content-Type: {request.content_type}"])
            handle.setopt(*((pycurl.HTTPGET, True) if request.body is None else (pycurl.POSTFIELDS, request.body)))
            handle.setopt(pycurl.CUSTOMREQUEST, request.method)
            handle.setopt(pycurl.WRITEDATA, body)
        errors = self._perform(list(bodies))
        replies = []
        for handle, body in bodies.items():
            status = 0 if handle in errors else handle.getinfo(pycurl.RESPONSE_CODE)
            replies.append(Reply(status, body.getvalue(), errors.get(handle) or responses.get(status, "")))
        return replies

    def _perform(self, handles: list[pycurl.Curl]) -> dict[pycurl.Curl, str]:
        """Returns why each handle that failed did so."""
        for handle in handles:
            self._multi.add_handle(handle)
        try:
            while self._multi.perform()[1]:
                if self._multi.select(0.1) <= 0:  # it returns at once if all our sockets are numbered above 1,023
                    time.sleep(0.001)
            failed = self._multi.info_read()[2]
        finally:
            for handle in handles:
                self._multi.remove_handle(handle)
        self.distrusted = any(code == pycurl.E_PEER_FAILED_VERIFICATION for _, code, _ in failed)
        # libcurl quotes a proxy's URL that it cannot read, with the password.
        return {handle: why.replace(self._proxy, "the proxy") if self._proxy else why for handle, _, why in failed}

    def _new_handle(self) -> pycurl.Curl:
        handle = pycurl.Curl()
        handle.unsetopt(pycurl.CAPATH)  # only the cluster's authority is trusted, and not the system's as well
        for option, value in self._options.items():
            if value is not None:
                handle.setopt(option, os.fsencode(value) if isinstance(value, str) else value)  # a str must be ASCII
        return handle


def _options(settings: Any) -> dict[int, Any]:
    system = ssl.get_default_verify_paths()
    return {
        # With HTTP/2, a connection that has gone dead would still be used after its requests had timed out.
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.CONNECTTIMEOUT: CONNECT_SECONDS,
        pycurl.TIMEOUT: READ_SECONDS,
        pycurl.NOSIGNAL: True,
        pycurl.CAINFO: settings.ssl_ca_cert or system.cafile,
        pycurl.CAPATH: None if settings.ssl_ca_cert else system.capath,
        pycurl.SSL_VERIFYPEER: bool(settings.verify_ssl),
        pycurl.SSL_VERIFYHOST: 2 if settings.verify_ssl else 0,
        pycurl.SSLCERT: settings.cert_file,
        pycurl.SSLKEY: settings.key_file,
    }
