"""Tiny models of each VLM's real class and processor, saved as `save_pretrained` saves a fine-tune.

llama.cpp's converter recognises a tokenizer by its output, so the twins borrow SmolVLM's and add their
own family's special tokens.
"""

import pytest
import torch
import transformers as tf
from huggingface_hub import snapshot_download

HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2}


def tokenizer(*special, **named):
    try:
        folder = snapshot_download(
            "HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["tokenizer*.json", "config.json"]
        )
    except OSError as error:
        pytest.skip(f"the twins need SmolVLM's tokenizer from Hugging Face: {error}")
    made = tf.TokenizersBackend(
        tokenizer_file=f"{folder}/tokenizer.json",
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        extra_special_tokens=named,
    )
    made.add_tokens([tf.AddedToken(token, special=True, normalized=False) for token in special], True)
    return made


def chat_template(image):
    return (
        "{% for message in messages %}<|im_start|>{{ message.role }}\n"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        "{% if part.type == 'image' %}{{ " + repr(image) + " }}{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def text_config(words, **changes):
    return {
        "vocab_size": len(words),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 4096,
        "bos_token_id": words.bos_token_id,
        "eos_token_id": words.eos_token_id,
        "pad_token_id": words.pad_token_id,
        **changes,
    }


def lfm2_vl(tower=TOWER, **text):
    words = tokenizer("<|image_start|>", "<|image_end|>")
    layers = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
    config = tf.Lfm2VlConfig(
        text_config=text_config(words, model_type="lfm2", **{**layers, **text}),
        vision_config={**tower, "model_type": "siglip2_vision_model", "vision_use_head": False},
        image_token_id=words.convert_tokens_to_ids("<image>"),
        projector_hidden_size=128,
    )
    return config, tf.Lfm2VlProcessor(
        tf.Lfm2VlImageProcessor(), words, chat_template=chat_template("<image>")
    )


def qwen3_vl():
    names = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>")
    words = tokenizer(*names)
    start, image, end, video = words.convert_tokens_to_ids(list(names))
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    config = tf.Qwen3VLConfig(
        text_config=text_config(words, head_dim=32, rope_parameters=rope),
        vision_config={
            **{"depth": 3, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64},
            **{"num_position_embeddings": 256, "deepstack_visual_indexes": [1]},
        },
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    images = tf.Qwen2VLImageProcessor(patch_size=16, **HALF)
    template = chat_template("".join(names[:3]))
    return config, tf.Qwen3VLProcessor(images, words, tf.Qwen3VLVideoProcessor(), chat_template=template)


def qwen2_5_vl():
    names = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>")
    words = tokenizer(*names)
    start, image, end, video = words.convert_tokens_to_ids(list(names))
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]}
    config = tf.Qwen2_5_VLConfig(
        text_config=text_config(words, rope_parameters=rope),
        vision_config={
            **{"depth": 4, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64},
            "fullatt_block_indexes": [1, 3],
        },
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    parts = (tf.Qwen2VLImageProcessor(), words, tf.Qwen2VLVideoProcessor())
    return config, tf.Qwen2_5_VLProcessor(*parts, chat_template=chat_template("".join(names[:3])))


def llava():
    """Llama's kind of tokenizer marks the start of a word, and its template has no control tokens."""
    merges = [("Y", "e"), ("Ye", "s"), ("▁", "Yes"), ("N", "o"), ("▁", "No")]
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        *map(chr, range(33, 127)),
    ]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, *map("".join, merges)])}
    words = tf.LlamaTokenizer(
        vocabulary,
        merges,
        add_bos_token=True,
        pad_token="<pad>",
        extra_special_tokens={"image_token": "<image>"},
    )
    config = tf.LlavaConfig(
        text_config=text_config(words, model_type="llama"),
        vision_config={**TOWER, "model_type": "clip_vision_model", "image_size": 224, "patch_size": 14},
        image_token_index=words.image_token_id,
    )
    template = (
        "{% for message in messages %}{{ message.role.upper() + ': ' }}{% for part in message.content %}"
        "{{ '<image>\\n' if part.type == 'image' else part.text + ' ' }}{% endfor %}{% endfor %}"
        "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
    )
    counting = {
        "patch_size": 14,
        "vision_feature_select_strategy": "default",
        "num_additional_image_tokens": 1,
    }
    return config, tf.LlavaProcessor(tf.CLIPImageProcessor(), words, chat_template=template, **counting)


def internvl():
    words = tokenizer(
        *("<ref>", "</ref>", "<box>", "</box>"),
        start_image_token="<img>",
        end_image_token="</img>",
        context_image_token="<IMG_CONTEXT>",
        video_token="<video>",
    )
    config = tf.InternVLConfig(
        text_config=text_config(words, model_type="qwen2"),
        vision_config={**TOWER, "attention_bias": True, "layer_scale_init_value": 0.5},
        image_token_id=words.context_image_token_id,
        tie_word_embeddings=False,
    )
    images = tf.GotOcr2ImageProcessor(
        size={"height": 448, "width": 448}, image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225]
    )
    template = chat_template("<IMG_CONTEXT>\n")
    return config, tf.InternVLProcessor(images, words, tf.InternVLVideoProcessor(), chat_template=template)


def minicpmv4_6():
    tags = {"image": "image", "slice": "slice", "image_id": "image_id"}
    words = tokenizer(
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        **{f"{name}_start_token": f"<{tag}>" for name, tag in tags.items()},
        **{f"{name}_end_token": f"</{tag}>" for name, tag in tags.items()},
    )
    rope = {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
    }
    linear = {f"linear_{key}": 32 for key in ("key_head_dim", "value_head_dim")}
    config = tf.MiniCPMV4_6Config(
        text_config=text_config(
            words,
            model_type="qwen3_5_text",
            head_dim=64,
            layer_types=["linear_attention", "full_attention"],
            full_attention_interval=2,
            linear_num_key_heads=2,
            linear_num_value_heads=2,
            rope_parameters=rope,
            **linear,
        ),
        vision_config={**TOWER, "image_size": 980, "patch_size": 14},
        insert_layer_id=1,
        image_token_id=words.image_token_id,
        video_token_id=words.video_token_id,
    )
    parts = (tf.MiniCPMV4_6ImageProcessor(), tf.MiniCPMV4_6VideoProcessor(), words)
    return config, tf.MiniCPMV4_6Processor(*parts, chat_template=chat_template("<|image_pad|>\n"))


def paligemma():
    images = tf.SiglipImageProcessor(size={"height": 224, "width": 224}, image_seq_length=256)
    processor = tf.PaliGemmaProcessor(images, tokenizer(image_token="<image>"))
    config = tf.PaliGemmaConfig(
        text_config=text_config(processor.tokenizer, model_type="gemma2", head_dim=32),
        vision_config={**TOWER, "image_size": 224, "patch_size": 14, "vision_use_head": False},
        image_token_index=processor.image_token_id,
        projection_dim=64,
        hidden_size=64,
    )
    return config, processor


FAMILIES = {
    make.__name__: make for make in (lfm2_vl, qwen3_vl, qwen2_5_vl, llava, internvl, minicpmv4_6, paligemma)
}


def save_twin(family, folder):
    """Random weights at a scale where the image moves the logits, so that a comparison can fail."""
    torch.manual_seed(0)
    config, processor = FAMILIES[family]()
    model = tf.AutoModelForImageTextToText.from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(
                std=(0.3 if "lm_head" in name or "embed_tokens" in name else 0.7)
                * parameter[0].numel() ** -0.5
            )
        elif name.endswith("bias"):
            parameter.data.normal_(std=0.05)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
