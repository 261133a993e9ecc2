"""A pretrained model's config, tokenizer and weights, loaded with plain transformers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import peft
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from llm_studio.errors import InputError, RunError
from llm_studio.explanations import explain
from llm_studio.models.ref import ModelKind, ModelRef
from llm_studio.network import limit_hub_waits, network_fault

AUTO_CLASSES = {
    "decoder": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
    "vision": "AutoModelForImageTextToText",
}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# On some CPUs bitsandbytes looks for an optional inference kernel, and then advises trusting remote code.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(lambda record: "gemm_4bit" not in str(record.msg))


@dataclass(frozen=True)
class Pretrained:
    ref: ModelRef
    config: Any
    kind: ModelKind

    @classmethod
    def find(cls, ref: ModelRef, *, images: bool = False) -> "Pretrained":
        """A model that can do both is loaded as a plain decoder unless there are images to read."""
        transformers.logging.disable_progress_bar()
        with _explained(ref):
            config = transformers.AutoConfig.from_pretrained(ref.base, **_source(ref))
        return cls(ref, config, ref.kind or _kind(config, images))

    @property
    def positions(self) -> int | None:
        """The longest sequence that the model was made for."""
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    def load_processor(self) -> Any:
        """The processor of a vision model, or else the tokenizer."""
        auto = transformers.AutoProcessor if self.kind == "vision" else transformers.AutoTokenizer
        with _explained(self.ref):
            if self.ref.tokenizer:
                return auto.from_pretrained(self.ref.tokenizer, trust_remote_code=self.ref.trust_remote_code)
            return auto.from_pretrained(self.ref.base, **_source(self.ref))

    def load_model(self, precision: str, device: torch.device) -> Any:
        """The weights with their adapter, ready to answer."""
        model = self.load_weights(precision, device)
        return peft.PeftModel.from_pretrained(model, self.ref.adapter) if self.ref.adapter else model

    def load_classifier(self, precision: str, device: torch.device) -> Any:
        options = {"dtype": DTYPES[precision], "device_map": {"": device}, **_source(self.ref)}
        with _explained(self.ref):
            auto = transformers.AutoModelForSequenceClassification
            model, loading = auto.from_pretrained(self.ref.base, output_loading_info=True, **options)
        if loading["missing_keys"]:  # They would be random, and so would its judgements.
            raise InputError(f"{self.ref.base} has no trained classifier. Choose a reward model or a classifier.")
        return model

    def load_weights(self, precision: str, device: torch.device) -> Any:
        """The base model alone."""
        dtype, options = DTYPES[precision], _source(self.ref)
        if self.ref.quantization == "nf4":
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=dtype,
            )
        elif self.ref.quantization == "int8":
            options["quantization_config"] = transformers.BitsAndBytesConfig(load_in_8bit=True)
        if getattr(self.config.get_text_config(), "attn_logit_softcapping", None):
            options["attn_implementation"] = "eager"  # SDPA cannot soft-cap.
        with _explained(self.ref):
            auto = getattr(transformers, AUTO_CLASSES[self.kind])
            model = auto.from_pretrained(self.ref.base, dtype=dtype, device_map={"": device}, **options)
        for module in model.modules():
            # On such CPUs, one pass in eval() mode repacks 4-bit weights, and later gradients are silently wrong.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = False
        return model


def _kind(config: Any, images: bool) -> ModelKind:
    if hasattr(config, "vision_config") and (images or config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        return "vision"
    return "seq2seq" if getattr(config, "is_encoder_decoder", False) else "decoder"


def _source(ref: ModelRef) -> dict[str, Any]:
    return {"revision": ref.revision, "trust_remote_code": ref.trust_remote_code}


@contextmanager
def _explained(ref: ModelRef) -> Iterator[None]:
    limit_hub_waits()
    try:
        yield
    except Exception as error:
        reason = explain(error)
        if not reason.startswith("Unexpected"):
            raise RunError(reason) from error
        if fault := network_fault(error):
            raise RunError(f"The files of {ref.base} could not be downloaded: the Hub {fault}.") from error
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{ref.base} needs to run code of its own. If you trust it, turn on model.trust_remote_code."
            ) from error
        if isinstance(error, ValueError | ImportError):
            raise InputError(f"{ref.base} cannot be loaded: {str(error).strip()[:400]}") from error
        raise RunError(
            f"The files of {ref.base} could not be downloaded or read. Check the network, the Hub token and "
            f"the model's folder, then resume. The cause: {str(error).strip()[:300]}"
        ) from error
