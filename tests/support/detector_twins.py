"""Tiny detectors of the real classes, with random weights large enough that outputs follow the image."""

import string

import torch
import transformers as tf

SIZE = 96


def save_detr(folder):
    torch.manual_seed(0)
    backbone = tf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", out_features=["stage2"]
    )
    config = tf.DetrConfig(
        backbone_config=backbone,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=12,
        init_std=0.25,
        id2label={0: "dog", 1: "cat", 2: "Person"},
    )
    model = tf.DetrForObjectDetection(config)
    model.class_labels_classifier.bias.data[2] += 3
    model.save_pretrained(folder)
    tf.DetrImageProcessor(size={"height": SIZE, "width": SIZE}).save_pretrained(folder)
    return folder


def _clip_vocabulary():
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    return {token: index for index, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}


def save_clip(folder):
    torch.manual_seed(0)
    vocabulary = _clip_vocabulary()
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(vocabulary), "eos_token_id": len(vocabulary) - 1, "bos_token_id": 0}
    tf.CLIPModel(tf.CLIPConfig(text_config=tower | text, vision_config=tower)).save_pretrained(folder)
    tokenizer = tf.CLIPTokenizer(vocab=vocabulary, merges=[])
    tf.CLIPProcessor(tf.CLIPImageProcessor(), tokenizer).save_pretrained(folder)
    return folder


def _blotches():
    return torch.nn.functional.interpolate(torch.rand(16, 3, 8, 8), size=SIZE)


def save_rt_detr(folder):
    torch.manual_seed(0)
    backbone = tf.RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 16, 32, 32],
        depths=[1, 1, 1, 1],
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = tf.RTDetrV2Config(
        backbone_config=backbone,
        encoder_in_channels=[16, 32, 32],
        decoder_in_channels=[32, 32, 32],
        encoder_hidden_dim=32,
        encoder_ffn_dim=32,
        d_model=32,
        decoder_ffn_dim=32,
        decoder_layers=2,
        num_queries=30,
        freeze_backbone_batch_norms=False,
        id2label={0: "dog", 1: "person", 2: "cat"},
    )
    model = tf.RTDetrV2ForObjectDetection(config)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.fill_(0.5)
        elif isinstance(module, torch.nn.Linear) and "bbox" in name:
            module.weight.data.normal_(std=0.1)
    with torch.no_grad():
        model.train()(_blotches())
    model.model.decoder.class_embed[-1].bias.data = torch.tensor([-2.0, 0, -2])
    model.save_pretrained(folder)
    tf.RTDetrImageProcessor(size={"height": SIZE, "width": SIZE}).save_pretrained(folder)
    return folder


def save_grounding_dino(folder, prefix="GroundingDino"):
    """With the prefix MMGroundingDino, that class."""
    torch.manual_seed(0)
    # The library knows BERT's special tokens by their numbers.
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    known |= dict(enumerate(["person", "a", "walking", "man"], start=1))
    vocabulary = {known.get(index, f"[unused{index}]"): index for index in range(1030)}
    backbone = tf.SwinConfig(
        embed_dim=8, depths=[1, 2, 1, 1], num_heads=[1, 1, 2, 2], window_size=3, out_indices=[2, 3, 4]
    )
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(tf, f"{prefix}Config")(
        backbone_config=backbone,
        text_config={"model_type": "bert", "vocab_size": len(vocabulary), **text},
        d_model=64,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        num_queries=30,
        max_text_len=16,
    )
    model = getattr(tf, f"{prefix}ForObjectDetection")(config)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data.normal_(std=0.7 * module.in_features**-0.5)
    # Each rank has its own embedding. Trained, the choice of rank matters little; untrained, it is all.
    embeddings = model.model.query_position_embeddings.weight.data
    embeddings[:] = embeddings[0] + 0.02 * embeddings
    # Logits are dot products of normalised vectors, which would saturate the sigmoid.
    model.model.decoder.layer_norm.weight.data.fill_(0.1 if prefix == "GroundingDino" else 2)
    model.save_pretrained(folder)
    images = tf.GroundingDinoImageProcessor(size={"height": SIZE, "width": SIZE})
    tf.GroundingDinoProcessor(images, tf.BertTokenizer(vocab=vocabulary)).save_pretrained(folder)
    return folder


def save_owl_vit(folder):
    torch.manual_seed(0)
    vocabulary = _clip_vocabulary()
    tower = {"hidden_size": 32, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = tf.OwlViTConfig(
        text_config={**tower, "vocab_size": len(vocabulary), "max_position_embeddings": 24},
        vision_config={**tower, "image_size": SIZE, "patch_size": 32},
        projection_dim=32,
    )
    model = tf.OwlViTForObjectDetection(config)
    for head in (model.class_head, model.box_head):
        for parameter in head.parameters():
            parameter.data.normal_(std=0.1)
    model.save_pretrained(folder)
    tokenizer = tf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=24)
    images = tf.OwlViTImageProcessor(size={"height": SIZE, "width": SIZE})
    tf.OwlViTProcessor(images, tokenizer).save_pretrained(folder)
    return folder


def _ultralytics_twin(name):
    import ultralytics

    ultralytics.settings.update(sync=False)
    torch.manual_seed(0)
    yolo = (ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO)(f"{name}.yaml")
    network = yolo.model
    network.names = {index: "person" if index == 0 else f"thing{index}" for index in range(80)}
    # YOLO26's second head starts as a copy of the first, and a test must be able to tell them apart.
    for path, module in network.named_modules():
        if "one2one" in path and isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_uniform_(module.weight, a=5**0.5)
    # Untrained, the signal dies out layer by layer; batch statistics restore it.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.fill_(0.3)
        elif isinstance(module, torch.nn.Conv2d) and module.out_channels == 80 and module.bias is not None:
            module.bias.data.fill_(-12)
            module.bias.data[0] = 0
            module.weight.data *= 4
        elif isinstance(module, torch.nn.Conv2d) and module.out_channels == 64 and module.bias is not None:
            module.bias.data = -0.7 * torch.arange(16.0).repeat(4)  # Boxes that fit inside the frame.
            module.weight.data *= 8
        elif isinstance(module, torch.nn.Conv2d) and module.out_channels == 4 and module.bias is not None:
            module.weight.data *= 4
    if "rtdetr" in name:
        decoder = network.model[-1]
        for layer in (decoder.enc_bbox_head, *decoder.dec_bbox_head):
            layer.layers[-1].weight.data.normal_(std=0.02)
        for layer in decoder.dec_score_head:
            layer.bias.data[0] = 0
    if "world" in name:
        network.names = {0: "dog", 1: "person", 2: "cat"}
        network.txt_feats = torch.nn.functional.normalize(torch.randn(1, 3, 512), dim=-1)
        network.model[-1].nc = 3
        for scorer in network.model[-1].cv4:
            scorer.bias.data.fill_(-2)
            scorer.logit_scale.data.fill_(0.5)
    with torch.no_grad():
        network.train()(_blotches())
    network.eval()
    return yolo


def save_ultralytics(path, name):
    """One of Ultralytics' architectures, in half precision and beside its settings, as training saves it."""
    torch.save({"model": _ultralytics_twin(name).model.half(), "train_args": {"imgsz": SIZE}}, path)
    return path


def export_ultralytics(folder, name, **options):
    """The same, exported by Ultralytics itself."""
    yolo = _ultralytics_twin(name)
    yolo.model.pt_path = str(folder / f"{name}.pt")
    return folder / yolo.export(format="onnx", imgsz=SIZE, simplify=False, verbose=False, **options)
