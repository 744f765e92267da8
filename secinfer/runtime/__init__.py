"""Starts a backend's roles as threads or processes, runs plans on them, and cleans up after them."""

from secinfer.runtime.cost import Cost, Preparation, Run
from secinfer.runtime.session import Launch, Session
from secinfer.runtime.timesheet import Breakdown

__all__ = ["Breakdown", "Cost", "Launch", "Preparation", "Run", "Session"]
