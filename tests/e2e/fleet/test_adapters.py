"""Adapters come and go under traffic, on real SmolVLM2 weights."""

import json
import shutil

import openai
import pytest

from omnipipe.checkpoint import obtain
from omnipipe.protocol.settings import DEFAULT_MODEL, ModelSettings
from testbed import adapters, samples
from tests.checkpoint.hub import TOKEN
from tests.checkpoint.s3 import s3_server
from tests.e2e.pipelines import MODEL, ApiClient, tiny
from tests.e2e.traffic import Traffic, hello, part, text
from tests.e2e.waiting import eventually

WEIGHTS = "adapter_model.safetensors"


def about_the_photo(omni, model):
    photo = part("image", samples.photo(adapters.PHOTO), detail="low")
    reply = omni.client().chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": [photo, text(adapters.QUESTION)]}],
        temperature=0,
        max_tokens=12,
    )
    print(f"{model}: {reply.choices[0].message.content}")
    return reply.choices[0].message.content.strip()


def listing(omni, **sources):
    listed = [{"name": name, "source": source} for name, source in sources.items()]
    return omni.change(model={"adapters": listed})


def states(omni):
    return {each["name"]: each["reason"] or each["state"] for each in omni.status["adapters"]}


def models(omni):
    return {model.id for model in omni.client().models.list()}


def steady(omni, model):
    """Requests for one model, too short for it to end an answer by itself."""
    client = ApiClient(str(omni.client().base_url), model=model)
    return Traffic(client, hello, clients=1, tokens=2, pause=3)


def for_another_base(trained, folder):
    """The same adapter, for a model of another width."""
    from safetensors.numpy import load_file, save_file

    shutil.copytree(trained, folder)
    tensors = load_file(folder / WEIGHTS)
    narrow = {k: v[:, :64].copy() if "lora_A" in k else v for k, v in tensors.items()}
    save_file(narrow, folder / WEIGHTS)
    config = json.loads((folder / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = "acme/another"
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def test_adapters_from_every_source_come_and_go_with_no_restart(
    space, storage, hub, host, tmp_path
):
    def cached():
        return set(
            storage.run(f"cd {cache}; find . -name {WEIGHTS} | cut -d/ -f2 | cut -c-2").split()
        )

    trained = adapters.trained_smolvlm()
    hub.publish(DEFAULT_MODEL, obtain(ModelSettings(), weights=True).folder)
    commit = hub.publish("acme/whiskers", trained, access="private")
    in_claim = storage.put(trained, "whiskers")
    foreign = storage.put(for_another_base(trained, tmp_path / "foreign"), "foreign")
    cache = storage.empty_claim(space, "cache")
    with s3_server(host) as s3:
        space.secret("sources", s3.env | hub.env | {"HF_TOKEN": TOKEN})
        model = {"source": f"hf://{DEFAULT_MODEL}", "secretRef": {"name": "sources"}}
        omni = tiny(space, model=model | {"cacheClaim": "cache", "adapters": []})
        listing(omni, claimed=in_claim).settled(900)
        processes, before = omni.processes(), about_the_photo(omni, MODEL)
        assert "cat" in before.lower()
        assert about_the_photo(omni, "claimed") == adapters.ANSWER != before

        with steady(omni, MODEL) as base, steady(omni, "claimed") as tuned:
            remote = {"hub": "hf://acme/whiskers", "bucket": s3.upload(trained, "whiskers")}
            listing(omni, claimed=in_claim, **remote).settled()
            assert models(omni) == {MODEL, "claimed", *remote}
            assert [about_the_photo(omni, each) for each in remote] == [adapters.ANSWER] * 2
            assert omni.status["adapters"][1]["commit"] == commit
            assert cached() == {"mo", "s3"}

            wrong = {"foreign": foreign, "absent": "hf://acme/absent", "lost": "pvc://lost/a"}
            listing(omni, claimed=in_claim, hub=remote["hub"], **wrong)
            reasons = {"foreign": "WrongBase", "absent": "NotFound", "lost": "ClaimNotUsable"}
            eventually(lambda: states(omni) == {"claimed": "Ready", "hub": "Ready"} | reasons, 300)
            assert "foreign" in omni.reported("AdapterRefused")
            eventually(lambda: len(omni.events("AdapterRefused")) == len(wrong))
            eventually(lambda: "bucket" not in models(omni))
            for refused in ("bucket", *wrong):
                with pytest.raises(openai.NotFoundError):
                    about_the_photo(omni, refused)
            assert about_the_photo(omni, "hub") == adapters.ANSWER
            eventually(lambda: cached() == {"mo"}, 300)

            listing(omni, claimed=in_claim).settled()
            eventually(lambda: not cached(), 300)
            assert about_the_photo(omni, MODEL) == before
        assert [len({answer.text for answer in each.answers}) for each in (base, tuned)] == [1, 1]
    assert omni.processes() == processes
