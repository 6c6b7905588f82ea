"""Text generation, a token at a time. Each interpreter builds one."""

from collections.abc import Iterator

import torch
import transformers

DEFAULT_MODEL = "distilbert/distilgpt2"


class Generator:
    def __init__(self, name: str = "", device: str = "cpu") -> None:
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name or DEFAULT_MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(name or DEFAULT_MODEL)
        self.model = model.to(device).eval()

    @torch.inference_mode()
    def __call__(
        self, prompt: str, max_tokens: int, temperature: float, seed: int
    ) -> Iterator[str]:
        """Yields the continuation in pieces. A temperature of 0 takes the likeliest tokens."""
        tokens = self.tokenizer(prompt, return_tensors="pt").input_ids.to(self.model.device)
        room = self.model.config.max_position_embeddings - max_tokens
        if not 0 < tokens.shape[1] <= room:
            raise ValueError(f"The prompt has {tokens.shape[1]} tokens. It needs 1 to {room}.")
        random = torch.Generator(self.model.device).manual_seed(seed)
        cache, produced, sent = None, list[int](), ""
        while len(produced) < max_tokens:
            output = self.model(tokens, past_key_values=cache, use_cache=True)
            cache, logits = output.past_key_values, output.logits[:, -1].float()
            if temperature < 1e-5:
                tokens = logits.argmax(-1, keepdim=True)
            else:
                tokens = torch.multinomial((logits / temperature).softmax(-1), 1, generator=random)
            if tokens.item() == self.tokenizer.eos_token_id:
                break
            produced.append(tokens.item())
            # One character can take several tokens.
            text = self.tokenizer.decode(produced).rstrip("\N{REPLACEMENT CHARACTER}")
            yield text[len(sent) :]
            sent = text
        if rest := self.tokenizer.decode(produced)[len(sent) :]:
            yield rest
