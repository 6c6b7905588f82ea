"""The second stage: turns texts into vectors."""

import torch
import torch_deploy
import transformers


class Embedder:
    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name)
        self.model = model.to(torch_deploy.current_device()).eval()

    def __call__(self, texts: list[str]) -> list[list[float]]:
        """Returns the mean of each text's token vectors, scaled to length 1."""
        batch = self.tokenizer(texts, padding=True, return_tensors="pt", verbose=False)
        tokens, most = batch.input_ids.shape[1], self.tokenizer.model_max_length
        if tokens > most:
            raise ValueError(f"A text has {tokens} tokens, and the embedder reads {most} at most.")
        states = self.model(**batch.to(self.model.device)).last_hidden_state
        sums = (states * batch.attention_mask.unsqueeze(-1)).sum(1)
        vectors: list[list[float]] = torch.nn.functional.normalize(sums).tolist()
        return vectors
