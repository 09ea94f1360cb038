"""Background jobs for an application's own asyncio agent loop.

A slow tool returns "pending", the agent goes on, and the result reaches it later, exactly once.
"""

from ._job import Job, JobStatus, Pending
from ._jobs import BackgroundJobs
from ._rounds import Round
from ._tools import JobTool

__all__ = ["BackgroundJobs", "Job", "JobStatus", "JobTool", "Pending", "Round"]
