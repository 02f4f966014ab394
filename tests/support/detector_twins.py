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


def save_owl_vit(folder):
    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {
        token: index for index, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])
    }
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


def export_ultralytics(folder, name, **options):
    """One of Ultralytics' architectures, exported by Ultralytics itself."""
    import ultralytics

    ultralytics.settings.update(sync=False)
    torch.manual_seed(0)
    yolo = ultralytics.YOLO(f"{name}.yaml")
    network = yolo.model
    network.names = {index: "person" if index == 0 else f"thing{index}" for index in range(80)}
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
    with torch.no_grad():
        network.train()(torch.nn.functional.interpolate(torch.rand(16, 3, 8, 8), size=SIZE))
    network.eval()
    network.pt_path = str(folder / f"{name}.pt")
    return folder / yolo.export(format="onnx", imgsz=SIZE, simplify=False, verbose=False, **options)
