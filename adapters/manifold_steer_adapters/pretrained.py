"""The entry point for whatever the transformers library makes: a model or a pipeline."""

from collections.abc import Mapping
from typing import Any

import transformers
from torch import nn
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from manifold_steer.running.adapter import Adapter
from manifold_steer.running.registry import wrap
from manifold_steer_adapters.blocks import find_blocks
from manifold_steer_adapters.encoders.encoder import find_stack
from manifold_steer_adapters.encoders.encoder_decoder import EncoderDecoder
from manifold_steer_adapters.encoders.masked import MaskedLM
from manifold_steer_adapters.encoders.media import MediaEncoder
from manifold_steer_adapters.encoders.speech import SpeechEncoder
from manifold_steer_adapters.encoders.text import TextEncoder
from manifold_steer_adapters.encoders.vision import VisionEncoder
from manifold_steer_adapters.language import huggingface

_BY_MAIN_INPUT: dict[str, type[MediaEncoder]] = {
    "pixel_values": VisionEncoder,
    "input_values": SpeechEncoder,
    "input_features": SpeechEncoder,
}


def adapt(model: Any, **options: Any) -> Adapter | None:
    """A model that none of these adapters suits goes on to the one for plain modules."""
    is_pipeline = not isinstance(model, nn.Module)
    if is_pipeline:
        return _of_pipeline(model, options)
    if not hasattr(model, "main_input_name"):  # It is one of the library's layers, and no model.
        return None
    if media := _BY_MAIN_INPUT.get(model.main_input_name):
        options.pop("tokenizer", None)  # A pipeline has one, for the text that the model writes.
        _refuse_others(model, options, "processor", "layers", "readout")
        return media(model, **options)
    if "readout" in options:
        return None
    if model.config.is_encoder_decoder and model.can_generate():
        _refuse_others(model, options, "tokenizer")
        return EncoderDecoder(model, _tokenizer(model, options))
    if _is_text_encoder(model.config.to_dict()):
        _refuse_others(model, options, "tokenizer", "layers")
        blocks = find_blocks(model, options["layers"]) if "layers" in options else find_stack(model)
        if "layers" not in options and len(blocks) < getattr(model.config, "num_hidden_layers", 0):
            raise ValueError(
                f"{type(model).__name__} runs one block as several layers, so a layer's number "
                "does not name a place in it."
            )
        has_word_head = model.get_output_embeddings() is not None
        kind = MaskedLM if has_word_head else TextEncoder
        return kind(model, blocks, _tokenizer(model, options))
    return huggingface.adapt(model, **options)


def model_class(config: Mapping[str, Any]) -> Any:
    """What loads the checkpoint that has this config.json, with the head that it was saved with."""
    kind, name = config.get("model_type"), (config.get("architectures") or [""])[0]
    saved = getattr(transformers, name, None)
    if saved and saved.main_input_name in _BY_MAIN_INPUT:
        return saved
    if _is_text_encoder(config):
        has_word_head = saved is None or name.endswith(("ForPreTraining", "LMHeadModel"))
        return transformers.AutoModelForMaskedLM if has_word_head else saved
    is_causal = kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not config.get("is_encoder_decoder")
    if kind in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES and not is_causal:
        return saved or transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _is_text_encoder(config: Mapping[str, Any]) -> bool:
    """BERT and its kin can also be set up as decoders, and BART can also fill a mask."""
    is_decoder = config.get("is_decoder") or config.get("causal")
    is_masked_kind = config.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return is_masked_kind and not is_decoder and not config.get("is_encoder_decoder")


def _of_pipeline(pipeline: Any, options: dict[str, Any]) -> Adapter | None:
    """The pipeline's model, with whatever prepares its inputs."""
    model = getattr(pipeline, "model", None)
    if not isinstance(model, nn.Module):
        return None
    own = {"tokenizer": pipeline.tokenizer}
    if model.main_input_name in _BY_MAIN_INPUT:
        own = {"processor": pipeline.image_processor or pipeline.feature_extractor}
    return wrap(model, **(own | options))


def _tokenizer(model: Any, options: Mapping[str, Any]) -> Any:
    if "tokenizer" in options:
        return options["tokenizer"]
    vocabulary = len(model.get_input_embeddings().weight)
    return huggingface.own_tokenizer(model.config.name_or_path, vocabulary)


def _refuse_others(model: Any, options: Mapping[str, Any], *known: str) -> None:
    if others := options.keys() - set(known):
        raise ValueError(f"{type(model).__name__} takes no {', '.join(sorted(others))}.")
