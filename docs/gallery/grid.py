"""The 2 x 3 grid, with its optimal values and policy."""

import fastq as fq

mdp = fq.envs.grid_2x3()
best = fq.solve(mdp)
print(best.v.reshape(2, 3))

mdp.show(best.policy, best.v).figure.savefig("grid.png", dpi=130)
