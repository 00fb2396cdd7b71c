"""Runs in BFCL's Python: reads cases as JSON, and prints the verdict of the authors' checker on each."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

# The real table of models imports every vendor's SDK. The checker only asks it how names are spelled.
sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(
    MODEL_CONFIG_MAPPING={"model": SimpleNamespace(underscore_to_dot=True)}
)


def main():
    import bfcl_eval
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    folder = Path(bfcl_eval.__file__).with_name("data")
    languages = {"simple_java": Language.JAVA, "simple_javascript": Language.JAVASCRIPT}
    verdicts = []
    for category, cases in json.load(sys.stdin).items():
        questions, answers = (
            [json.loads(line) for line in (place / f"BFCL_v4_{category}.json").read_bytes().splitlines()]
            for place in (folder, folder / "possible_answer")
        )
        language = languages.get(category, Language.PYTHON)
        for index, calls in cases:
            decoded = [{call["name"].replace(".", "_"): call["arguments"]} for call in calls]
            functions, expected = questions[index]["function"], answers[index]["ground_truth"]
            try:
                verdicts.append(ast_checker(functions, decoded, expected, language, category, "model")["valid"])
            except (AttributeError, TypeError):
                # On some wrong calls their checker raises, and so gives no verdict.
                verdicts.append(None)
    json.dump(verdicts, sys.stdout)


if __name__ == "__main__":
    main()
