"""The kinds of model that have a loss, told apart by the name of their class."""

import enum
from typing import Any

from .._core import InputError


class Family(enum.Enum):
    """Each value names the class of transformers that loads such a model."""

    CAUSAL = "AutoModelForCausalLM"
    MASKED = "AutoModelForMaskedLM"
    ENCODER_DECODER = "AutoModelForSeq2SeqLM"
    SEQUENCES = "AutoModelForSequenceClassification"
    TOKENS = "AutoModelForTokenClassification"
    IMAGES = "AutoModelForImageClassification"


_ENDINGS = {
    "ForCausalLM": Family.CAUSAL,
    "LMHeadModel": Family.CAUSAL,
    "ForConditionalGeneration": Family.CAUSAL,
    "ForMaskedLM": Family.MASKED,
    "ForPreTraining": Family.MASKED,
    "ForSequenceClassification": Family.SEQUENCES,
    "ForTokenClassification": Family.TOKENS,
    "ForImageClassification": Family.IMAGES,
}


def family_of(config: dict[str, Any], name: str) -> Family:
    if config.get("quantization_config"):
        raise InputError(f"{name} is quantised, so it has no useful derivatives. Give the original model")
    architecture = str((config.get("architectures") or ["a model without `architectures` in its config"])[0])
    for ending, family in _ENDINGS.items():
        if architecture.endswith(ending):
            has_encoder = family is Family.CAUSAL and config.get("is_encoder_decoder")
            return Family.ENCODER_DECODER if has_encoder else family
    raise InputError(
        f"{name} is {architecture}, which is neither a language model nor a classifier, so lossland does not "
        "know its loss. Load it in Python, and give it to lossland.from_torch() with a loss"
    )
