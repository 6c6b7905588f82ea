"""A text classifier from transformers. Each interpreter builds one."""

import os

import torch
import transformers

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Classifier:
    def __init__(self, name: str = "", device: str = "cpu") -> None:
        name = name or DEFAULT_MODEL
        if name.startswith((".", "/")) and not os.path.isdir(name):
            raise OSError(f"There is no folder {os.path.abspath(name)}. Check --model.")
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        self.model = model.to(device).eval()
        # A tokenizer that was saved without a limit would not truncate at all.
        positions = getattr(model.config, "max_position_embeddings", None)
        if positions and self.tokenizer.model_max_length > positions:
            self.tokenizer.model_max_length = positions

    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> list[tuple[str, float]]:
        """Returns the best label of each text, and its probability."""
        batch = self.tokenizer(texts, truncation=True, padding=len(texts) > 1, return_tensors="pt")
        logits = self.model(**batch.to(self.model.device)).logits.float()
        config = self.model.config
        # As transformers' pipeline chooses.
        are_independent = (
            config.num_labels == 1 or config.problem_type == "multi_label_classification"
        )
        scores, labels = (logits.sigmoid() if are_independent else logits.softmax(-1)).max(-1)
        names = [config.id2label[label] for label in labels.tolist()]
        return list(zip(names, scores.tolist(), strict=True))
