"""Encoders of images and speech, against plain hooks on the user's own call."""

import json

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from small_encoders import STACKS, WIDE
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject

LEVELS = list(range(1, 9))
RATE = 16000


def picture(level, size=(20, 28)):
    noise = np.random.default_rng(level).integers(0, 40, (*size, 3))
    return Image.fromarray((noise + 25 * level).astype(np.uint8))


def tone(level, seconds=0.1):
    times = np.arange(int(seconds * RATE)) / RATE
    return np.sin(2 * np.pi * 200 * level * times).astype(np.float32)


def saved(folder, model_class, config, processor):
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model_class.from_pretrained(folder), processor


def vision(folder, kind="dinov2"):
    size = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    processor = tf.AutoImageProcessor.from_pretrained(_described(folder, size))
    if kind == "resnet":
        config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])
        return saved(folder, tf.ResNetForImageClassification, config, processor)
    config = tf.Dinov2Config(**WIDE, image_size=16, patch_size=8, initializer_range=0.2)
    return saved(folder, tf.Dinov2Model, config, processor)


def _described(folder, settings):
    """Only the library knows which of its processors can run without torchvision."""
    settings = settings | {"image_processor_type": "BitImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def whisper(folder):
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    config = tf.WhisperConfig(
        **STACKS, **tokens, vocab_size=16, max_source_positions=50, decoder_start_token_id=1
    )
    extractor = tf.WhisperFeatureExtractor(chunk_length=1)
    return saved(folder, tf.WhisperForConditionalGeneration, config, extractor)


def wav2vec2(folder):
    convolutions = {"conv_dim": (8, 8), "conv_stride": (10, 8), "conv_kernel": (10, 8)}
    config = tf.Wav2Vec2Config(**WIDE, **convolutions, intermediate_size=64, initializer_range=0.2)
    return saved(folder, tf.Wav2Vec2Model, config, tf.Wav2Vec2FeatureExtractor())


def pictures(**options):
    examples = [(picture(level), level) for level in LEVELS]
    return ms.Concept(examples, LEVELS, held_out=[(picture(3).convert("P"), 3)], **options)


def tones(**options):
    return ms.Concept([(tone(level, 0.05 * level), level) for level in LEVELS], LEVELS, **options)


def heard(extractor, waveform, **options):
    return extractor(waveform, sampling_rate=RATE, return_tensors="pt", **options)


class TestVision(AnyModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        model, processor = vision(tmp_path_factory.mktemp("dinov2"))
        return Subject(
            model=model,
            root=model,
            sites=dict(enumerate(model.encoder.layer)),
            concept=pictures(),
            inputs=[picture(2, (30, 17)), np.asarray(picture(5))],
            call=lambda x: model(**processor(images=x, return_tensors="pt")).pooler_output[0],
        )


class FrameSubject(Subject):
    def site(self, h):
        return h[0, 2]


class TestWhisper(AnyModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        model, extractor = whisper(tmp_path_factory.mktemp("whisper"))

        def call(waveform):
            frames = model.model.encoder(**heard(extractor, waveform)).last_hidden_state[0]
            return frames[: len(waveform) // 320].mean(0)  # A frame lasts 20 ms.

        return FrameSubject(
            model=model,
            root=model,
            sites=dict(enumerate(model.model.encoder.layers)),
            concept=tones(position=2),
            inputs=[tone(2), tone(5, 0.2)],
            call=call,
        )


def test_every_form_of_an_image_is_the_same_input(tmp_path):
    model, processor = vision(tmp_path)
    image = picture(3)
    array, batch = np.array(image), processor(images=image, return_tensors="pt")
    expected = model(**batch, output_hidden_states=True).hidden_states[1].mean(1)
    forms = [image, array, torch.tensor(array).permute(2, 0, 1), image.convert("RGBA")]
    for form in [*forms, batch, [batch], batch.pixel_values, batch.pixel_values[0]]:
        assert_close(ms.features(tmp_path, form, layers=0)[0], expected)
    pipeline = tf.pipeline("image-feature-extraction", model, image_processor=processor)
    assert_close(ms.features(pipeline, image, layers=0)[0], expected)


def test_held_out_images_are_saved_as_they_look(tmp_path):
    model, _ = vision(tmp_path)
    manifold = ms.fit(model, pictures(), layer=1)
    loaded = ms.load(manifold.save(tmp_path / "brightness.safetensors"))
    before, after = (ms.features(model, x.held_out[0][0]) for x in (manifold, loaded))
    assert_close(after, before)


def test_a_convolutional_networks_tokens_are_the_places_of_its_map(tmp_path):
    model, processor = vision(tmp_path, "resnet")
    batch = processor(images=picture(3), return_tensors="pt")
    maps = model(**batch, output_hidden_states=True).hidden_states[1]
    assert_close(ms.features(model, picture(3), layers=0)[0], maps.mean((2, 3)))

    manifold = ms.fit(model, pictures(), layer=0, position=1)

    def hook(module, args, output):
        output = output.clone()
        output[:, :, 0, 1] = manifold.write(output[:, :, 0, 1], to=8)
        return output

    with model.resnet.encoder.stages[0].register_forward_hook(hook):
        expected = model(**batch).logits.softmax(-1)
    assert_close(ms.steer(model, manifold, batch, 1, 8, waypoints=2).probs[:, -1], expected)


def test_whispers_silent_padding_is_left_out_of_a_mean(tmp_path):
    model, extractor = whisper(tmp_path)
    encoded = model.model.encoder(**heard(extractor, tone(2)), output_hidden_states=True)
    found = ms.features(tmp_path, {"array": tone(2), "sampling_rate": RATE}, layers=0)[0]
    assert_close(found, encoded.hidden_states[1][:, :5].mean(1))


def test_a_padded_batch_of_recordings_is_as_each_alone(tmp_path):
    model, extractor = wav2vec2(tmp_path)
    waveforms, manifold = [tone(2), tone(5, 0.2)], ms.fit(model, tones(), layer=1)
    batch = heard(extractor, waveforms, padding=True, return_attention_mask=True)
    run = ms.steer(model, manifold, batch, 1, 8, waypoints=2)
    for waveform, outputs in zip(waveforms, run.outputs, strict=True):
        with ms.steering(model, manifold, to=8), torch.no_grad():
            alone = model(**heard(extractor, waveform)).last_hidden_state[0].mean(0)
        assert_close(outputs[-1], alone, atol=1e-3, rtol=1e-3)
    with pytest.raises(ValueError, match="padded"), ms.steering(model, manifold, 8, positions=-1):
        model(**batch)


@pytest.mark.parametrize(
    ("build", "given", "message"),
    [
        (vision, "cat.png", "no file name"),
        (vision, np.zeros((20, 20, 3)), "array of uint8"),
        (vision, {"input_ids": [1, 2]}, "needs pixel_values"),
        (whisper, {"array": tone(1), "sampling_rate": 8000}, "sampled at 8000 Hz"),
        (whisper, tone(1, seconds=2), "lasts 2.0 s"),
        (whisper, np.zeros((100, 2)), "one channel of floats"),
        (whisper, np.zeros(100, np.int16), "one channel of floats"),
    ],
)
def test_a_bad_input_is_refused(build, given, message, tmp_path):
    model, _ = build(tmp_path)
    with pytest.raises(ValueError, match=message):
        ms.features(model, [given])
