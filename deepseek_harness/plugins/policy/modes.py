"""Provides `permissions`: each agent's mode, kept in its log."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.events import Ending
from ...core.permissions import MODE_CHANGED, MODES, PERMISSIONS, WORKSPACE_WRITE, Mode, narrowest
from ...core.policy import POLICY, Policy
from ...core.steps import PRE_STEP, Step
from ...kernel import Context, Next

inject = (POLICY,)

EVENT = "sandbox/mode"


@dataclass
class Config:
    mode: Mode | None = None
    """For new sessions. By default workspace-write, if the policy allows that."""


def apply(ctx: Context, config: Config) -> None:
    policy = ctx.get(POLICY)
    default = config.mode or narrowest(WORKSPACE_WRITE, policy.max_mode)
    policy.check_mode(default)
    modes = Modes(default, policy)
    ctx.provide(PERMISSIONS, modes)
    ctx.on(PRE_STEP, modes.log_before_step, order=-200)


class Modes:
    def __init__(self, default: Mode, policy: Policy) -> None:
        self.default: Mode = default
        self._policy = policy
        self._chosen = WeakKeyDictionary[Agent, Mode]()

    def mode(self, agent: Agent) -> Mode:
        # A resumed session keeps a narrower mode, but a wider one must be chosen again.
        own = self._chosen.get(agent) or narrowest(self.default, _logged(agent) or self.default)
        return narrowest(own, self.mode(agent.parent)) if agent.parent else own

    async def set_mode(self, agent: Agent, mode: Mode) -> None:
        self._policy.check_mode(mode)
        self._chosen[agent] = mode
        self._log(agent)
        await agent.ctx.parallel(MODE_CHANGED, agent)

    async def log_before_step(self, step: Step, next: Next[Step, Step | Ending]) -> Step | Ending:
        self._log(step.agent)
        return await next(step)

    def _log(self, agent: Agent) -> None:
        if (mode := self.mode(agent)) != _logged(agent):
            agent.session.append(EVENT, {"mode": mode})


def _logged(agent: Agent) -> Mode | None:
    mode = agent.session.history.latest.get(EVENT, {}).get("mode")
    return mode if mode in MODES else None
