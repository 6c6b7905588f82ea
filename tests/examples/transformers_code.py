"""Real models, for interpreters and for the plain Python that they are compared with."""

import torch
import transformers


class Embedder:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def __call__(self, text):
        return self.model(**self.tokenizer(text, return_tensors="pt"), output_hidden_states=True)


class Writer:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()

    def __call__(self, prompt, seed):
        torch.manual_seed(seed)
        inputs = self.tokenizer(prompt, return_tensors="pt")
        return self.model.generate(**inputs, do_sample=True, max_new_tokens=12)
