"""A user's agent run by plain Python, on NumPy arrays, over the steps that its compiled self took."""

from types import FunctionType, SimpleNamespace

import numpy as np
from scipy import special

import fastq as fq

NUMPY = SimpleNamespace(
    where=np.where,
    exp=np.exp,
    log=np.log,
    sqrt=np.sqrt,
    maximum=np.maximum,
    minimum=np.minimum,
    softmax=special.softmax,
    one_hot=lambda index, size: np.eye(size, dtype=int)[index],
)


class PlainTable(np.ndarray):
    n_states = property(lambda self: self.shape[0])
    n_actions = property(lambda self: self.shape[1])

    def max(self, *index):
        return np.asarray(self)[index].max()

    def argmax(self, *index):
        return np.asarray(self)[index].argmax()


def plain_twin(owner, sizes):
    """An ordinary object with the methods and settings of an agent or a component, and arrays for its memory."""
    members = {name: x for each in (*reversed(type(owner).__mro__), owner) for name, x in vars(each).items()}
    methods = {
        name: FunctionType(x.__code__, x.__globals__ | {"fq": NUMPY}, name, x.__defaults__, x.__closure__)
        for name, x in members.items()
        if isinstance(x, FunctionType) and not name.startswith("__")
    }
    twin = type("Twin", (), methods)()
    for name, x in members.items():
        if isinstance(x, fq.Table | fq.Scalar):
            shape = [eval(str(axis), {}, sizes) for axis in getattr(x, "shape", ())]
            array = np.full(shape, sizes.get(x.fill, x.fill), int if "int" in x.dtype else float)
            setattr(twin, name, array.view(PlainTable) if shape else array.item())
        elif isinstance(x, fq.Component):
            setattr(twin, name, plain_twin(x, sizes))
        elif name not in methods and not name.startswith("__"):
            setattr(twin, name, x)
    return twin


def in_plain_python(result, i):
    """The `i`th agent's memory by name, and what it logged as (step, name, value). It must draw no numbers."""
    mdp = result.mdp
    sizes = {"S": mdp.n_states, "A": mdp.n_actions, "H": mdp.time_limit or 1} | result.agent.settings()
    agent = plain_twin(result.agent, sizes)
    agent.gamma = mdp.gamma
    q = np.zeros(mdp.rewards.shape).view(PlainTable)
    visits = np.zeros(q.shape, int)
    logged = []
    so_far = []
    n_episodes = 0
    run = result.trajectory(i)
    for t, (state, action) in enumerate(zip(run.states.tolist(), run.actions.tolist(), strict=True)):
        now = SimpleNamespace(state=state, t=t, episode=n_episodes, h=len(so_far), time_limit=mdp.time_limit)
        now.log = lambda name, value, t=t: logged.append((t, name, value))
        visits[state, action] += 1
        step = SimpleNamespace(
            **vars(now),
            action=action,
            reward=run.rewards[t].item(),
            next_state=run.next_states[t].item(),
            terminated=run.terminated[t].item(),
            truncated=run.truncated[t].item(),
            discount=0.0 if run.terminated[t] else mdp.gamma,
            first=not so_far,
            visits=visits[state, action].item(),
        )
        if step.first:
            agent.begin_episode(q, now)
        if type(result.agent).act is not fq.Agent.act:
            assert agent.act(q, now) == action
        agent.update(q, step)
        so_far.append(step)
        if step.terminated or step.truncated:
            episode = SimpleNamespace(
                length=len(so_far),
                states=np.array([*(x.state for x in so_far), step.next_state]),
                actions=np.array([x.action for x in so_far]),
                rewards=np.array([x.reward for x in so_far]),
                terminated=step.terminated,
                log=now.log,
            )
            agent.end_episode(q, episode)
            so_far = []
            n_episodes += 1
    return {"q": q} | {name: getattr(agent, name) for name in result.tables}, logged


def assert_as_in_python(result, tolerance=1e-11):
    """The first and the last seed have the memory that plain Python gives them."""
    for i in 0, -1:
        expected, _ = in_plain_python(result, i)
        for name, values in ({"q": result.q} | result.tables).items():
            assert values[i].shape == np.shape(expected[name]), name
            if values.dtype.kind == "i":
                np.testing.assert_array_equal(values[i], np.asarray(expected[name]), name)
            else:
                np.testing.assert_allclose(values[i], np.asarray(expected[name]), tolerance, tolerance, err_msg=name)
