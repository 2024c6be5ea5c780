"""Estimates the steady peak at another batch size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from profan.analysis.batch import grows_with_batch
from profan.analysis.host import Account, Host
from profan.model import tables
from profan.model.arrays import Ints


@dataclass(frozen=True)
class Scaling:
    """Every moment is projected, because the peak moves: from the weight update to the activations, say."""

    batch_size: int
    steady_bytes: Ints
    growing_bytes: Ints  # the requested bytes of the above that grow with the batch

    def moment_of_peak(self, batch_size: int) -> int:
        return int(np.argmax(self.steady_bytes + self.growing_bytes * (batch_size / self.batch_size - 1)))

    def peak_bytes(self, batch_size: int) -> int:
        event = self.moment_of_peak(batch_size)
        return self.fixed_bytes(event) + int(self.growing_bytes[event]) * batch_size // self.batch_size

    def fixed_bytes(self, event: int) -> int:
        return int(self.steady_bytes[event] - self.growing_bytes[event])

    def largest_batch(self, capacity_bytes: int) -> int:
        growing = self.growing_bytes > 0
        room = capacity_bytes - (self.steady_bytes - self.growing_bytes)[growing]
        return max(int((room / self.growing_bytes[growing]).min() * self.batch_size), 0)


def scaling(account: Account) -> Scaling | None:
    """None where the batch dimension is not evident."""
    ledger = account.ledger
    if account.batch_size is None or ledger.is_sample:
        return None
    grows = np.array(grows_with_batch(account.descriptions, account.batch_size))[account.description_of]
    growing = ledger.level(grows & ~account.is_one_off, ledger.requested_bytes)
    return Scaling(account.batch_size, account.steady_bytes, growing) if growing.max() > 0 else None


def projected_peak(host: Host, batch_size: int) -> pd.DataFrame:
    rows = []
    for account in host.accounts.values():
        budget = account.ledger.budget_bytes
        row = {"host": host.name, "allocator": account.allocator, "batch_size": batch_size}
        row |= {"steady_peak_bytes": account.steady_peak_bytes, "capacity_bytes": budget}
        if found := scaling(account):
            event = found.moment_of_peak(batch_size)
            row |= {
                "recorded_batch_size": found.batch_size,
                "fixed_bytes": found.fixed_bytes(event),
                "bytes_per_example": int(found.growing_bytes[event]) // found.batch_size,
                "projected_peak_bytes": found.peak_bytes(batch_size),
                "max_batch_size": found.largest_batch(budget) if budget else None,
            }
        rows.append(row)
    return tables.from_rows(tables.PROJECTION, rows)
