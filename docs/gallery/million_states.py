"""A random model of a million states: solved exactly, and then learned from experience alone."""

import fastq as fq

mdp = fq.envs.garnet(1_000_000, n_actions=2, branching=2, gamma=0.5)
optimum = mdp.start @ fq.solve(mdp).v

agent = fq.QLearning(alpha=fq.VisitDecay(0.7), q0=1, explore=fq.Uniform())
result = fq.train(mdp, agent, seeds=2, steps=15_000_000, points=5, record=["policy_value"], dtype="float32")
print(f"the optimal value is {optimum:.4f}", result.summary(), sep="\n")

ax = result.plot("policy_value", label="the greedy policy of Q-learning", marker="o")
ax.axhline(optimum, color="grey", linestyle=":", label="the optimal policy")
ax.legend(frameon=False, loc="lower right")
ax.figure.savefig("million_states.png")
