"""Routers, which send a query to a task. A new file here with a `Router` in it is a new router."""

from benchmark.routing.base import NO_TASK, LinearRouter, Router

__all__ = ["NO_TASK", "LinearRouter", "Router"]
