"""An agent's settings in a kernel: its numbers, and the values of its schedules."""

from collections.abc import Mapping

from fastq.agents.base import Agent
from fastq.agents.schedules import Clock, Schedule
from fastq.compiler import (
    Number,
    require,
    run,
)
from fastq.compiler.control_flow import run_and_check
from fastq.compiler.lanes import NUMBERS
from fastq.compiler.masks import Variables
from fastq.compiler.origins import is_users
from fastq.compiler.values import within
from fastq.model.settings import Limits, leaves


def kernel_numbers(agent: Agent, sizes: Mapping[str, Number], settings: Variables) -> dict[str, Number]:
    """The kernel's number for each setting that is not compiled in."""
    numbers: dict[str, Number] = {"gamma": settings["gamma"]}
    for path, kind, _, limits in leaves(agent):
        if kind == "real":
            numbers[path] = settings[path]
        elif kind in ("whole", "shared"):
            low = int(max(limits.low, -(2**62)))
            high = int(min(limits.high, 2**62))
            numbers[path] = within(settings[path] if kind == "whole" else sizes[path], low, high)
    return numbers


def read_schedule(clock: Clock, schedule: Schedule, name: str, limits: Limits) -> Number:
    """A schedule's value for the setting `name`. A built-in one has been held to its limits already."""

    def check(value: object) -> Number:
        if not isinstance(value, NUMBERS):
            raise TypeError(f"a schedule must return a number, not {type(value).__name__}")
        message = f"the schedule gives {name} the value {{}}, and it must be from {limits.low:g} to {limits.high:g}"
        require((value >= limits.low) & (value <= limits.high), message, value)
        return value

    return run_and_check(check, schedule.at, clock) if is_users(type(schedule).at) else run(schedule.at, clock)
