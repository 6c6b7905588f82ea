"""A text classifier from transformers. Each interpreter builds one."""

import os
import sys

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
        # A tokenizer may have been saved without a limit.
        positions = getattr(model.config, "max_position_embeddings", None)
        self.most_tokens = min(self.tokenizer.model_max_length, positions or sys.maxsize)

    def fill(self) -> dict[str, int]:
        """For Pad: the model's arguments, with their padding. Empty if it cannot be padded."""
        tokenizer = self.tokenizer
        if self.model.config.pad_token_id != tokenizer.pad_token_id or not tokenizer.pad_token:
            return {}
        names = tokenizer("a").keys()
        if tokenizer.padding_side != "right" or "attention_mask" not in names:
            return {}
        return dict.fromkeys(names, 0) | {"input_ids": tokenizer.pad_token_id}

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Runs the model on a long text. Shorter ones then find their CUDA graphs ready."""
        length = min(self.most_tokens, 512)
        batch = self.tokenizer(
            "a " * length, truncation=True, max_length=length, return_tensors="pt"
        )
        self.model(**batch.to(self.model.device))

    def check_lines(self, lines: list[tuple[int, str]]) -> None:
        """Refuses the first of these numbered lines that the model cannot read whole."""
        for number, text in lines:
            self._check_length(len(self.tokenizer(text, verbose=False).input_ids), f"line {number}")

    def _check_length(self, tokens: int, subject: str) -> None:
        if tokens > self.most_tokens:
            raise ValueError(
                f"{subject} has {tokens} tokens, and the model reads {self.most_tokens} at most."
                " Shorten it or split it."
            )

    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> list[tuple[str, float]]:
        """Returns the best label of each text, and its probability."""
        if not all(text.strip() for text in texts):
            raise ValueError("The text is blank.")
        batch = self.tokenizer(texts, padding=len(texts) > 1, return_tensors="pt", verbose=False)
        self._check_length(batch.input_ids.shape[1], "The text")
        logits = self.model(**batch.to(self.model.device)).logits.float()
        config = self.model.config
        # As transformers' pipeline chooses.
        are_independent = (
            config.num_labels == 1 or config.problem_type == "multi_label_classification"
        )
        scores, labels = (logits.sigmoid() if are_independent else logits.softmax(-1)).max(-1)
        names = [config.id2label[label] for label in labels.tolist()]
        return list(zip(names, scores.tolist(), strict=True))
