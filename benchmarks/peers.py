"""What a careful user of timm would write. `speed.py` runs these as whole commands.

python benchmarks/peers.py finetune DATA OUT.pt SEED fp32|bf16
python benchmarks/peers.py score OUT.pt DATA
python benchmarks/peers.py predict MODEL WEIGHTS FOLDER
"""

import json
import sys

import timm
import torch
from timm.data import create_transform, resolve_model_data_config
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

BACKBONE = "resnet18.a1_in1k"
LAST = torch.channels_last


def loader(model, folder, batch_size, training=False):
    augmentation = {"is_training": True, "scale": (0.5, 1.0), "color_jitter": None} if training else {}
    pictures = ImageFolder(folder, create_transform(**resolve_model_data_config(model), **augmentation))
    return DataLoader(pictures, batch_size, shuffle=training, drop_last=training, num_workers=1)


def finetune(data, out, seed, precision, epochs=5):
    torch.manual_seed(int(seed))
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=len(ImageFolder(data).classes))
    model.to(memory_format=LAST).train()
    batches = loader(model, data, 32, training=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=epochs * len(batches))
    for _ in range(epochs):
        for pictures, labels in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                loss = torch.nn.functional.cross_entropy(model(pictures.to(memory_format=LAST)), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    torch.save(model.state_dict(), out)


@torch.inference_mode()
def score(weights, data):
    model = timm.create_model(BACKBONE, num_classes=len(ImageFolder(data).classes), checkpoint_path=weights)
    batches = loader(model.to(memory_format=LAST).eval(), data, 8)
    hits = sum((model(x.to(memory_format=LAST)).argmax(1) == y).sum().item() for x, y in batches)
    print(json.dumps({"top1": hits / len(batches.dataset)}))


def predict(name, weights, folder):
    model = timm.create_model(name, checkpoint_path=weights).to(memory_format=LAST).eval()
    with torch.inference_mode():
        for pictures, _ in loader(model, folder, 8):  # larger batches leave the processor's cache, and are slower
            best = model(pictures.to(memory_format=LAST)).softmax(1).topk(5)
            print(best.indices.tolist(), best.values.tolist())


if __name__ == "__main__":
    {"finetune": finetune, "score": score, "predict": predict}[sys.argv[1]](*sys.argv[2:])
