"""Real models, for interpreters and for the plain Python that they are compared with."""

import torch
import torch_deploy
import transformers


class Embedder:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def __call__(self, text):
        return self.model(**self.tokenizer(text, return_tensors="pt"), output_hidden_states=True)


def from_shared(name):
    """The recipe of the docs."""

    def load_tensors():
        model = transformers.AutoModel.from_pretrained(name)
        parameters = model.named_parameters(remove_duplicate=False)
        return dict([*parameters, *model.named_buffers(remove_duplicate=False)])

    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(name))
    for key, tensor in torch_deploy.shared("weights", load_tensors).items():
        owner, _, attribute = key.rpartition(".")
        setattr(model.get_submodule(owner), attribute, tensor)
    return model.eval()


def from_state_dict(name):
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(name))
    model.load_state_dict(transformers.AutoModel.from_pretrained(name).state_dict(), assign=True)
    return model


class Writer:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()

    def __call__(self, prompt, seed):
        torch.manual_seed(seed)
        inputs = self.tokenizer(prompt, return_tensors="pt")
        return self.model.generate(**inputs, do_sample=True, max_new_tokens=12)
