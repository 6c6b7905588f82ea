"""Programs that know nothing of graphs. Each calls `ready` where a server's start would end."""

import copy
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import torch_deploy

from tests.runtime.python_host import batching_architectures_code as stock
from tests.runtime.python_host.graph_pretence_code import on_any_device


def texts(device, count=40, most_rows=1):
    """The first is the longest. Rows are padded as a tokenizer pads them."""
    rng = random.Random(0)
    for at in range(count):
        lengths = [rng.randint(1, 50) if at else 50 for _ in range(rng.randint(1, most_rows))]
        rows = [torch.tensor(rng.choices(range(3, 99), k=length)) for length in lengths]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)
        yield {"input_ids": ids, "attention_mask": (ids != 0).long()}


def stock_model(device, ready, name, kind):
    model = stock.load(name, kind=kind).to(device)
    model.config.use_cache = name in ("gpt2", "llama")
    ready()
    with torch.no_grad():
        results = [model(**text) for text in texts(device)]
    if model.config.use_cache:
        return [(each[0], each.past_key_values.layers[-1].keys) for each in results]
    return [each[0] for each in results]


class Wrapper(torch.nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.encoder, self.finish = stock.load("bert"), finish

    def forward(self, input_ids, attention_mask):
        return self.finish(self.encoder(input_ids, attention_mask).last_hidden_state)


FINISHES = {
    "first token": lambda states: states[:, 0],
    "counts the padding": lambda states: states.mean(1),
    "mixes the rows": lambda states: states[:, 0] - states[:, 0].mean(0),
    "sums the rows": lambda states: states[:, 0].cumsum(0) + states[:, 0].sum(0),
    "leaves the GPU": lambda states: states.cpu(),
}


def wrapped(device, ready, finish):
    model = Wrapper(FINISHES[finish]).to(device)
    ready()
    with torch.inference_mode():
        return [model(*text.values()) for text in texts(device, 80, most_rows=4)]


class Embedder(torch.nn.Module):
    """As sentence-transformers has it: a dict goes through, and the model's forward is called."""

    def __init__(self):
        super().__init__()
        self.model = stock.load("bert")

    def forward(self, features):
        features["states"] = self.model.forward(**features, return_dict=True)[0]
        return features

    @torch.inference_mode()
    def encode(self, text, device):
        return self.to(device).eval()(text)["states"]


def embedder(device, ready):
    """Between the texts it is changed, which `to` and `eval` must undo."""
    model, answers = Embedder().to(device), []
    ready()
    for at, text in enumerate(texts(device)):
        if at % 10 == 9:
            model.model.embeddings.dropout.train()
        answers.append(model.encode(text, device))
    return answers, model.to(torch.float64).model.dtype == torch.float64


def threads(device, ready):
    """Two models, which capture and replay at the same time, beside a thread that samples."""
    models = [stock.load(name).to(device) for name in ("bert", "distilbert")]
    ready()
    is_done = threading.Event()

    def sample():
        while not is_done.wait(0.02):
            torch.rand(4, device=device).tolist()

    @torch.no_grad()
    def answer(text):
        return [model(**text).last_hidden_state.tolist() for model in models]

    with ThreadPoolExecutor(5) as pool:
        sampling = pool.submit(sample)
        try:
            answers = list(pool.map(answer, texts(device, 120)))
        finally:
            is_done.set()
        return answers, sampling.result()


def wide_model(device, ready):
    """Sharing frees a worker's own weights, and its graphs then get those addresses."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).to(device)
    ready()
    with torch.no_grad():
        return [model(torch.ones(rows, 2048, device=device)).cpu() for rows in [1, 8, 512] * 4]


def copies(device, ready):
    model, text = stock.load("bert").to(device), next(texts(device))
    ready()
    with torch.no_grad():
        answers = [model(**text)[0] for _ in range(10)]
        torch.save(model, file := io.BytesIO())
        for each in (
            copy.deepcopy(model),
            torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        ):
            each.embeddings.LayerNorm.weight *= 2
            answers.append(each(**text)[0])
    return answers


def gradients(device, ready):
    model = stock.load("bert").to(device).requires_grad_()
    ready()
    weight = model.embeddings.LayerNorm.weight
    return [torch.autograd.grad(model(**x).pooler_output.sum(), weight) for x in texts(device, 6)]


def generation(device, ready):
    model = stock.load("gpt2", kind="AutoModelForCausalLM").to(device)
    ready()
    return [model.generate(**x, max_new_tokens=3, use_cache=True) for x in texts(device, 6)]


@on_any_device
def with_graphs(device, program, *args):
    return program(device, lambda: torch_deploy.share_models(cuda_graphs=True), *args)
