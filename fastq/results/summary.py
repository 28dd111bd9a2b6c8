"""The phrases and notes that summaries share."""

from collections.abc import Sequence

import numpy as np

from fastq.io.report import counted
from fastq.train.job import Job
from fastq.train.population import has_converged

ONE_SEED_NOTE = "One seed gives no interval; train with more seeds."


def interval_title(level: float) -> str:
    return f"{100 * level:g}% interval"


def last_points_note(last: int) -> list[str]:
    return [f"Each seed's figure is the mean of its last {last:,} points."] if last > 1 else []


def extent(job: Job) -> str:
    """Such as "40 seeds, 1,000 steps each"."""
    totals = {
        unit: sum(getattr(segment, unit) for segment in job.segments if segment.unit == unit)
        for unit in ("steps", "episodes")
    }
    lengths = " and ".join(counted(n, unit[:-1]) for unit, n in totals.items() if n)
    at_most = "at most " if job.until else ""
    each = " each" if job.n_rows > 1 else ""
    return f"{counted(len(job.seeds), 'seed')}, {at_most}{lengths}{each}"


def grows_with_length(job: Job, curve: object) -> bool:
    """Whether this figure is a sum over runs that `until` stopped at different steps."""
    return bool(job.until) and curve in (None, "total_reward", "regret")


def require_comparable(job: Job, curve: object) -> None:
    if grows_with_length(job, curve):
        raise ValueError(
            f"under until=, runs differ in length, so their {curve or 'total_reward'} cannot be compared; name a curve "
            'such as "policy_value" or "episode_return", or compare their .steps'
        )


def closing_notes(job: Job, states: Sequence[np.ndarray], seconds: float) -> list[str]:
    """What holds for all the agents with these records: how many seeds count, cut-off episodes, and the speed."""
    steps, episodes, cutoffs = (sum(int(state[x].sum()) for state in states) for x in ("t", "episodes", "cutoffs"))
    notes = []
    distinct = len(np.unique(job.seeds))
    if distinct == 1:
        notes.append(ONE_SEED_NOTE)
    elif distinct < len(job.seeds):
        notes.append(f"Only {distinct:,} of the seeds are distinct, and each counts once.")
    if job.until:
        settled = sum(int(has_converged(job, state).sum()) for state in states)
        notes.append(f"The policy settled in {settled:,} of {counted(sum(map(len, states)), 'run')}.")
    elif capped := sum(int((state["point"] < job.n_points).sum()) for state in states):
        notes.append(f"The cap on steps stopped {counted(capped, 'run')} before the last episode.")
    if diverged := sum(int(np.isnan(state["total"]).sum()) for state in states):
        notes.append(
            f"{counted(diverged, 'run')} diverged, with a table that is not finite; all figures are NaN there."
        )
    share = f"{100 * cutoffs / max(episodes, 1):.3g}% of {counted(episodes, 'episode')}"
    no_episodes = "No episode ended or was cut off, so episode curves are NaN for every seed."
    if not episodes:
        notes.append(no_episodes)
    elif cutoffs or any(model.time_limit for segment in job.segments for model in segment.models):
        notes.append(f"The time limit cut off {share}.")
    speed = steps / max(seconds, 1e-9) / 1e6
    pace = f"{speed:,.{1 if speed > 1 else 4}f} million steps/s"
    return [*notes, f"{counted(steps, 'step')} in {seconds:.3g} s, with any compiling: {pace}."]
