"""What to order, in a shop of 1,771,561 states whose transitions are never stored."""

from matplotlib import pyplot

import fastq as fq

world = fq.envs.PerishableStock(life=5, lead_time=2, newest_first=False)
best = fq.solve(world)
print(f"an empty shop is worth {best.v[0]:.6f}, to within {best.error_bound:.0e}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
world.show(best.policy, best.v, left, parts=(1, 0))
left.set(xlabel="fresh units", ylabel="units on their way", title="the order, with no older stock")
world.show(best.policy, best.v, right, parts=(1, 5), at={0: 2})
right.set(xlabel="fresh units", ylabel="units on their last day", title="the order, with 2 units on their way")
figure.savefig("perishable_stock.png")
