"""OpenCompass's names for benchmarks that the catalog also has, such as gsm8k_gen."""

import re
from dataclasses import dataclass

from airflow_compass.datasets import registry
from airflow_compass.spec import DatasetSpec, Method

# The start of its config's name, our entry, and its label. In a label, {} stands for each subset.
_TABLE = """
    agieval agieval agieval-{}
    aime2024 aime_2024 aime2024
    ARC_c arc_challenge ARC-c
    ARC_e arc_easy ARC-e
    bbeh bbeh {}
    bbh bbh bbh-{}
    ceval ceval ceval-{}
    chinese_simpleqa chinese_simpleqa chinese_simpleqa
    CLUE_afqmc afqmc afqmc-dev
    CLUE_C3 c3 C3
    CLUE_CMRC cmrc_2018 CMRC_dev
    CLUE_ocnli ocnli ocnli
    cmmlu cmmlu cmmlu-{}
    commonsenseqa commonsense_qa commonsense_qa
    drop drop drop
    FewCLUE_bustm bustm bustm-test
    FewCLUE_chid chid chid-test
    FewCLUE_cluewsc cluewsc cluewsc-test
    FewCLUE_csl csl csl_test
    FewCLUE_eprstmt eprstmt eprstmt-test
    FewCLUE_ocnli_fc ocnli_fc ocnli_fc-test
    FewCLUE_tnews tnews tnews-test
    GaokaoBench gaokao_bench GaokaoBench_{}
    GaokaoBench_no_subjective gaokao_bench GaokaoBench_{}
    gpqa gpqa GPQA_diamond
    gsm8k gsm8k gsm8k
    gsmhard gsm_hard gsm-hard
    hellaswag hellaswag hellaswag
    humaneval humaneval openai_humaneval
    humanevalx humaneval_x humanevalx-{}
    IFEval ifeval IFEval
    lambada lambada lambada
    longbench longbench LongBench_{}
    math math math
    math_500 math_500 math-500
    math_prm800k_500 math_500 math_prm800k_500
    math401 math_401 math401
    mbpp mbpp mbpp
    medmcqa medmcqa medmcqa
    mgsm mgsm mgsm_{}
    mmlu mmlu lukaemon_mmlu_{}
    mmlu_pro mmlu_pro mmlu_pro_{}
    mmmlu mmmlu openai_mmmlu_{}
    musr musr musr_{}
    nq nq_open nq
    nq_open nq_open nq_open
    obqa openbookqa openbookqa
    piqa piqa piqa
    race race race-{}
    simpleqa simpleqa simpleqa
    siqa siqa siqa
    squad20 squad_v2 squad2.0
    strategyqa strategyqa strategyqa
    summedits summedits summedits
    SuperGLUE_AX_b ax_b AX_b
    SuperGLUE_AX_g ax_g AX_g
    SuperGLUE_BoolQ boolq BoolQ
    SuperGLUE_CB cb CB
    SuperGLUE_COPA copa COPA
    SuperGLUE_MultiRC multirc MultiRC
    SuperGLUE_RTE rte RTE
    SuperGLUE_WiC wic WiC
    SuperGLUE_WSC wsc WSC
    svamp svamp svamp
    TheoremQA theoremqa TheoremQA
    triviaqa triviaqa triviaqa
    triviaqa_wiki triviaqa triviaqa_wiki
    winograd winograd winograd
    winogrande winogrande winogrande
    XCOPA xcopa xcopa
"""
_FAMILIES = {line.split()[0].casefold(): line.split() for line in _TABLE.strip().splitlines()}
_NAME = re.compile(
    r"(?P<demo>demo_)?(?P<family>.+?)(?:_(?P<shots>\d+)shot)?(?:_cot|_chat|_base)?"
    r"(?:_(?P<mode>gen|ppl|ll)(?:_[0-9a-f]{6})?)?",
    re.IGNORECASE,
)
_METHODS: dict[str, Method] = {"gen": "gen", "ppl": "ppl", "ll": "loglikelihood"}
_DEMO_SAMPLES = {"gsm8k": 64, "math": 64, "cmmlu": 4}


@dataclass(frozen=True)
class UsualName:
    family: str
    entry: str
    label: str
    method: Method
    shots: int | None
    demo_samples: int | None


def usual_names() -> list[str]:
    return [f"{family}_gen" for family, _, _ in _FAMILIES.values()]


def read_usual_name(name: str) -> UsualName | None:
    parts = _NAME.fullmatch(name)
    if not parts or not (known := _FAMILIES.get(parts["family"].casefold())):
        return None
    family, entry, label = known
    if (parts["demo"] and entry not in _DEMO_SAMPLES) or not (parts["mode"] or family == "longbench"):
        return None
    shots = int(parts["shots"]) if parts["shots"] else None
    method = _METHODS[(parts["mode"] or "gen").lower()]
    return UsualName(family, entry, label, method, shots, _DEMO_SAMPLES[entry] if parts["demo"] else None)


def in_our_terms(given: DatasetSpec) -> tuple[DatasetSpec, list[str]]:
    """The dataset with our entry in place of OpenCompass's name, if it has one, and the notice to go with that."""
    name = given.from_ or given.name
    if given.path or not (usual := read_usual_name(name)) or name in registry.names():
        return given, []
    implied = {"method": usual.method, "shots": usual.shots, "first": None if given.limit else usual.demo_samples}
    own = {key: value for key, value in implied.items() if getattr(given, key) is None}
    notice = (
        f"Dataset {given.name!r}: {name} stands for our {usual.entry}. The prompts and the scoring are ours, "
        f"so its score is not comparable with OpenCompass's. For those of OpenCompass, use opencompass:{name}."
    )
    return given.model_copy(update={"from_": usual.entry, **own}), [notice]
