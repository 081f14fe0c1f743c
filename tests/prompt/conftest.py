import itertools

import pytest

from tests.support.talk import events, say, thread


@pytest.fixture
def first_request(build, provider):
    """The first request of a new thread. Its warnings are left in `.notices`."""
    names = itertools.count()

    def run(context=None, **options):
        agent, config = build(**options), thread(f"new{next(names)}")
        agent.invoke(say("hi"), config, context=context)
        run.notices = [e["message"] for kind in ("warning", "truncation") for e in events(agent, kind, config)]
        return provider.requests[-1]

    return run
