"""Keeps the status of each PodDisruptionBudget up to date."""

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.storage import key_of
from tidepack.simulation.controllers.controller import Controller


class DisruptionController(Controller):
    kind = "PodDisruptionBudget"
    delay = 0.05

    def on_pod(self, old: Document | None, new: Document | None) -> None:
        for budget in self.api.budgets_of(new or old or {}) if self.objects.items else ():
            self.enqueue(key_of(budget))

    def sync(self, document: Document) -> None:
        if (status := self.api.budget_status(document)) != document.get("status"):
            self.objects.patch(key_of(document), {"status": status})
            self.throttle()
