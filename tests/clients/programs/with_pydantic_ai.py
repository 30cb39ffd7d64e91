import os

import harness as h
from pydantic_ai import Agent, BinaryContent, NativeOutput

ABOUT_PHOTO = [BinaryContent.from_path(h.PHOTO), h.ANIMAL]


def _agent(url, **settings):
    os.environ["OPENAI_BASE_URL"] = url
    return Agent(f"openai:{h.MODEL}", **settings)


async def text():
    return (await _agent(h.SEEING).run(h.CAPITAL)).output


async def image():
    return (await _agent(h.SEEING).run(ABOUT_PHOTO)).output


async def structured():
    agent = _agent(h.SEEING, output_type=NativeOutput(h.Sighting))
    return (await agent.run(ABOUT_PHOTO)).output.model_dump()


async def structured_by_tool():
    """Its default way to a schema is a required tool call, which SmolVLM2's template lacks."""
    return (await _agent(h.HEARING, output_type=h.Sighting).run(ABOUT_PHOTO)).output.model_dump()


async def tools():
    return (await _agent(h.CALLING, tools=[h.find_city, h.get_weather]).run(h.WEATHER)).output


async def streamed_tools():
    async def follow(_, events):
        async for _ in events:
            pass

    agent = _agent(h.CALLING, tools=[h.find_city, h.get_weather])
    return (await agent.run(h.WEATHER, event_stream_handler=follow)).output


h.run(text, image, structured, structured_by_tool, tools, streamed_tools)
