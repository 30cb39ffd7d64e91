import harness as h
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

seeing = ChatOpenAI(model=h.MODEL, base_url=h.SEEING)


def text():
    return seeing.invoke(h.CAPITAL).text


def image():
    return seeing.invoke(h.user(h.ABOUT_PHOTO)).text


def structured():
    return seeing.with_structured_output(h.Sighting).invoke(h.user(h.ABOUT_PHOTO)).model_dump()


def tools(**settings):
    model = ChatOpenAI(model=h.MODEL, base_url=h.CALLING, **settings)
    agent = create_agent(model, [h.find_city, h.get_weather])
    return agent.invoke({"messages": h.user(h.WEATHER)})["messages"][-1].text


def streamed_tools():
    return tools(streaming=True)


def responses_tools():
    return tools(streaming=True, use_responses_api=True)


h.run(text, image, structured, tools, streamed_tools, responses_tools)
