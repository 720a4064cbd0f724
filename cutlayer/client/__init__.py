"""The Python client. It needs neither torch nor a server library."""

from cutlayer.client.client import Client
from cutlayer.client.job import Job, Result, Scored
from cutlayer.client.model import Model

__all__ = ["Client", "Job", "Model", "Result", "Scored"]
