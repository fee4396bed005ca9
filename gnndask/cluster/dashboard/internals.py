"""The dashboard's uses of what Dask does not promise to keep. Each has a test of its own."""

from collections.abc import Callable, Sequence
from typing import Any

from distributed import Client, Scheduler
from distributed.http.health import HealthHandler


def prefix_of(scheduler: Scheduler) -> str:
    """Its `--dashboard-prefix`, with a slash at each end. Only its routes remember it."""
    for rule in scheduler.http_application.wildcard_router.rules:
        if rule.target is HealthHandler:
            return rule.matcher.regex.pattern.removesuffix("health$")
    return "/"


def add_routes(scheduler: Scheduler, routes: Sequence[tuple[Any, ...]]) -> None:
    scheduler.http_application.add_handlers(".*", routes)


def add_to_menu(scheduler: Scheduler, page: str) -> None:
    """Of Dask's own pages, which `--no-dashboard` leaves out."""
    if scheduler.http_application.applications:
        from distributed.dashboard.scheduler import template_variables

        template_variables(scheduler)["pages"].append(page)


def add_handler(scheduler: Scheduler, name: str, handler: Callable[..., Any]) -> None:
    """`run_on_scheduler` would log each call, and `log_event` keep a thousand of them."""
    scheduler.handlers[name] = handler


def call(sender: Client, handler: str, timeout: float, **arguments: Any) -> Any:
    """A handler that gives an answer."""
    if sender.status != "running" or sender.scheduler is None:
        raise ConnectionError("the connection is closed")
    answer = sender.sync(getattr(sender.scheduler, handler), callback_timeout=timeout, **arguments)
    if answer is None:
        raise LookupError(f"the scheduler has no handler {handler}")
    return answer
