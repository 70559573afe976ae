"""What a careful user of timm would write, to be timed as whole commands. `speed.py` runs `predict`.

    python benchmarks/peers.py finetune DATA OUT.pt SEED fp32|bf16
    python benchmarks/peers.py score OUT.pt DATA
    python benchmarks/peers.py predict MODEL WEIGHTS FOLDER

DATA and FOLDER hold class folders. `finetune` prints nothing, `score` prints the accuracy as JSON, and `predict` prints
a line for each batch, with each picture's five likeliest classes and their probabilities.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import timm
import torch
from timm.data import create_transform, resolve_model_data_config
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

BACKBONE = "resnet18.a1_in1k"
INFERENCE_BATCH_SIZE = 8  # Larger batches do not fit in the processor's cache, and are slower.


def make_loader(model: torch.nn.Module, folder: str, batch_size: int, training: bool = False) -> DataLoader:
    """Return a loader that prepares the pictures as the model expects. For training it shuffles, crops and flips."""
    options: dict[str, Any] = resolve_model_data_config(model)
    if training:
        options |= {"is_training": True, "scale": (0.5, 1.0), "color_jitter": None}
    pictures = ImageFolder(folder, create_transform(**options))
    return DataLoader(pictures, batch_size, shuffle=training, drop_last=training, num_workers=1)


def finetune(data: str, out: str, seed: str, precision: str, epochs: int = 5) -> None:
    """Fine-tune the pretrained backbone with AdamW on a one-cycle schedule, and save its weights in `out`."""
    torch.manual_seed(int(seed))
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=len(ImageFolder(data).classes))
    model.to(memory_format=torch.channels_last).train()
    batches = make_loader(model, data, 32, training=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=epochs * len(batches))

    for _ in range(epochs):
        for pictures, labels in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                logits = model(pictures.to(memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(logits, labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    torch.save(model.state_dict(), out)


@torch.inference_mode()
def score(weights: str, data: str) -> None:
    """Print the accuracy of the weights that `finetune` saved."""
    model = timm.create_model(BACKBONE, num_classes=len(ImageFolder(data).classes), checkpoint_path=weights)
    model.to(memory_format=torch.channels_last).eval()
    correct = 0
    count = 0
    for pictures, labels in make_loader(model, data, INFERENCE_BATCH_SIZE):
        logits = model(pictures.to(memory_format=torch.channels_last))
        correct += (logits.argmax(1) == labels).sum().item()
        count += len(labels)
    print(json.dumps({"top1": correct / count}))


def predict(name: str, weights: str, folder: str) -> None:
    """Print the five likeliest classes of each picture, by any timm model with the weights in a file."""
    model = timm.create_model(name, checkpoint_path=weights).to(memory_format=torch.channels_last).eval()
    with torch.inference_mode():
        for pictures, _ in make_loader(model, folder, INFERENCE_BATCH_SIZE):
            best = model(pictures.to(memory_format=torch.channels_last)).softmax(1).topk(5)
            print(best.indices.tolist(), best.values.tolist())


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"finetune": finetune, "score": score, "predict": predict}
    commands[sys.argv[1]](*sys.argv[2:])
