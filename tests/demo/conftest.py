import pytest

from agentstate import Agent


@pytest.fixture(autouse=True)
def on_rules(monkeypatch):
    from agentstate.demo import analysis, analyst_rules, assistant, loans, support
    from agentstate.runtime.definitions import registry

    monkeypatch.setattr("agentstate.demo.rules.PACE", 0)
    for module, agent in [
        (support, support.support),
        (loans, loans.loans),
        (analyst_rules, analysis.analyst),
        (assistant, assistant.assistant),
    ]:
        ruled = Agent(agent.name, tools=agent.tools.values(), step=module.follow_rules)
        monkeypatch.setitem(registry.agents(), agent.name, ruled)
