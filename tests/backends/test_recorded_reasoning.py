"""Reasoning in plain tags, in a recorded reply."""


def test_leading_tags_hold_reasoning_unless_the_prompt_asks_for_them(project):
    replies = ["<thought>Not Cusco.</thought>Lima", "<Thinking>Hm.</Thinking>\nLima", "<thought>Hm.</thought>Lima"]
    questions = ["Capital?", "The capital?", "Think in <thought> tags. Capital?"]
    file = project.jsonl("quiz.jsonl", [{"question": question, "answer": "Lima"} for question in questions])
    project.run(models=[project.recorded(replies)], datasets=[{"name": "quiz", "path": file.name}])
    assert [sample["response"] for sample in project.samples()] == ["Lima", "Lima", replies[2]]
