"""The gap in the wall moves. Dyna-Q+ gives a bonus to what it has not tried for long, and finds the new way sooner."""

import fastq as fq

agents = {
    "Dyna-Q": fq.DynaQ(alpha=1, planning_steps=20),
    "Dyna-Q+": fq.DynaQ(alpha=1, planning_steps=20, bonus=1e-3),
}
study = fq.sweep(fq.envs.dyna_maze("blocking"), agents, seeds=500, steps=1000, points=50)
study = study.resume(2000, mdp=fq.envs.dyna_maze("blocking_changed"))
print(study.summary())

ax = study.plot("total_reward")
ax.axvline(1000, color="grey", linestyle=":")
ax.figure.savefig("blocking_maze.png")
