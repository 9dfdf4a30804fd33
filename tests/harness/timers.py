"""Delayed API writes on a fixed number of threads."""

import heapq
import itertools
import threading
import time
import traceback

from tests.harness.api import ApiError


class Timers:
    """Runs jobs when they are due. One that meets an absent or busy API server runs again."""

    def __init__(self, name, threads, errors):
        self._heap = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._stopped = False
        self._errors = errors
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def after(self, delay, job, *args):
        with self._changed:
            heapq.heappush(self._heap, (time.monotonic() + delay, next(self._order), job, args))
            self._changed.notify()

    def stop(self):
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _next(self):
        with self._changed:
            while not self._stopped:
                wait = self._heap[0][0] - time.monotonic() if self._heap else None
                if wait is not None and wait <= 0:
                    self._changed.notify()  # Another thread must now time the next job.
                    return heapq.heappop(self._heap)[2:]
                self._changed.wait(wait)
            return None

    def _work(self):
        while due := self._next():
            job, args = due
            try:
                job(*args)
            except Exception as error:
                # A starting API server can also answer 401 or 403.
                if isinstance(error, ApiError) and (error.status in (0, 401, 403, 429) or error.status >= 500):
                    self.after(0.5, job, *args)
                else:
                    self._errors.append(traceback.format_exc())
                    traceback.print_exc()
