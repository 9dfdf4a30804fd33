"""A raw JSON client for the Kubernetes API. Threads may share one."""

import contextlib
import json
import threading
from urllib.parse import urlencode

import msgspec
import urllib3

from tests.harness.process import wait_for

PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ApiError(Exception):
    """A refusal by the API server. Status 0 means that it did not answer."""

    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Api:
    def __init__(self, server, token, ca_file):
        self.server = server
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        self._pool = urllib3.connection_from_url(server, ca_certs=str(ca_file), maxsize=32, retries=False)
        self._resources = {}

    def send(self, method, path, body=None, content_type="application/json", stream=False, **query):
        """The undecoded response."""
        try:
            response = self._pool.urlopen(
                method,
                f"{path}?{urlencode(query)}" if query else path,
                body=None if body is None else json.dumps(body).encode(),
                headers={**self._headers, "Content-Type": content_type},
                timeout=urllib3.Timeout(connect=30, read=None if stream else 60),
                preload_content=not stream,
            )
            if response.status >= 400:
                raise ApiError(response.status, f"{method} {path}: {response.data.decode(errors='replace')}")
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        return response

    def get(self, path, **query):
        return self.send("GET", path, **query).json()

    def find(self, path):
        """The object, or None if it does not exist."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, path, **query):
        return self.get(path, **query)["items"]

    def create(self, path, body):
        return self.send("POST", path, body).json()

    def patch(self, path, body, kind="merge", **query):
        return self.send("PATCH", path, body, PATCH_TYPES[kind], **query).json()

    def delete(self, path, grace=None, uid=None, **query):
        """Deletes an object or a collection. Returns None if it was gone already."""
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": uid} if uid else None}
        try:
            return self.send("DELETE", path, options, **query).json()
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def path_of(self, manifest):
        """The object's URL path. A namespaced object that names no namespace is in `default`."""
        version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def discover():
            for resource in (self.find(root) or {}).get("resources", []):
                if "/" not in resource["name"]:
                    self._resources[version, resource["kind"]] = resource
            return self._resources.get((version, kind))

        # Discovery lags a new CRD.
        resource = self._resources.get((version, kind)) or wait_for(discover, 10, f"the kind {version} {kind}")
        scope = f"/namespaces/{metadata.get('namespace') or 'default'}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}/{metadata['name']}"

    def apply(self, objects):
        """Server-side apply, in order; unknown fields are errors. Returns the stored objects."""
        stored = []
        for manifest in [objects] if isinstance(objects, dict) else filter(None, objects):
            if manifest["kind"] == "List":
                stored += self.apply(manifest["items"])
                continue
            path = self.path_of(manifest)
            stored.append(
                self.patch(path, manifest, "apply", fieldManager="harness", force="true", fieldValidation="Strict")
            )
            if manifest["kind"] == "CustomResourceDefinition":
                wait_for(lambda path=path: self._established(path), 30, f"{path} to be established")
        return stored

    def _established(self, path):
        conditions = self.get(path).get("status", {}).get("conditions") or []
        return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)

    def watch(self, path, handle, **query):
        """Starts a Watch of a collection."""
        return Watch(self, path, handle, query)


class Watch:
    """Calls handle(type, object) on one thread, for what exists and then for each change, until stop().

    The API server drops a watch that lags, and then it resumes. After an error it lists again: what exists comes
    as ADDED once more, and what vanished meanwhile as DELETED.
    """

    def __init__(self, api, path, handle, query):
        self.synced = threading.Event()
        self._api, self._path, self._handle, self._query = api, path, handle, query
        self._known = {}
        self._response = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)
        self._thread.start()

    def stop(self):
        self._stopped.set()
        while self._thread.is_alive():
            # The stream may not be open yet, or no longer.
            with contextlib.suppress(AttributeError, ValueError, RuntimeError, OSError):
                self._response.shutdown()
            self._thread.join(0.05)

    def _run(self):
        while not self._stopped.is_set():
            with contextlib.suppress(ApiError, urllib3.exceptions.HTTPError, OSError):
                version = self._list()
                while version and not self._stopped.is_set():
                    version = self._follow(version)
            self._stopped.wait(0.2)

    def _list(self):
        listing = self._api.get(self._path, **self._query)
        present = {item["metadata"]["uid"]: item for item in listing["items"]}
        for uid in self._known.keys() - present.keys():
            self._emit("DELETED", self._known[uid])
        for item in present.values():
            self._emit("ADDED", item)
        self.synced.set()
        return listing["metadata"]["resourceVersion"]

    def _follow(self, version):
        """Returns the version to resume from, if any."""
        self._response = response = self._api.send(
            "GET", self._path, stream=True, watch="true", resourceVersion=version, **self._query
        )
        try:
            rest = b""
            for chunk in response.stream(65536):
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(msgspec.json.decode, lines):
                    if event["type"] == "ERROR" or self._stopped.is_set():
                        return None
                    self._emit(event["type"], event["object"])
                    version = event["object"]["metadata"]["resourceVersion"]
        finally:
            response.close()
        return version

    def _emit(self, kind, item):
        if kind == "DELETED":
            self._known.pop(item["metadata"]["uid"], None)
        else:
            self._known[item["metadata"]["uid"]] = item
        self._handle(kind, item)
