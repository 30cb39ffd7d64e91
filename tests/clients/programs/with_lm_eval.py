import json
from pathlib import Path

import harness as h
import lm_eval
from lm_eval.tasks import TaskManager

CITIES = ["Paris", "Rome", "London"]
QUESTIONS = [
    {"country": country, "answer": answer}
    for answer, country in enumerate(("France", "Italy", "England"))
]


def multiple_choice():
    Path("capitals.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "capitals.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "The capital of {{country}} is",
        "doc_to_choice": CITIES,
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }
    report = lm_eval.simple_evaluate(
        "local-completions",
        {"model": h.MODEL, "base_url": f"{h.SEEING}/completions"},
        [task],
        task_manager=TaskManager(include_defaults=False),
    )
    return report["results"]["capitals"]["acc,none"]


h.run(multiple_choice)
