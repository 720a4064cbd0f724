"""The Python client. It needs neither torch nor a server library."""

from cutlayer.client.client import Client
from cutlayer.client.job import Job
from cutlayer.client.model import Model
from cutlayer.formats.galleries import Entry
from cutlayer.formats.outputs import Result, Scored

__all__ = ["Client", "Entry", "Job", "Model", "Result", "Scored"]
