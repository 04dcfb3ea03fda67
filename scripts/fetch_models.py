"""Downloads the weights that the tests marked `ml` use, so that those need not wait for them."""

from huggingface_hub import hf_hub_download
from huggingface_hub.utils.tqdm import disable_progress_bars

disable_progress_bars()
for model in ("timm/resnet18.a1_in1k", "openai-community/gpt2", "distilbert/distilgpt2"):
    hf_hub_download(model, "model.safetensors")
