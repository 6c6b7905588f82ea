"""What graphs_test.py runs in the interpreters."""

import itertools
import time

import torch


class Model(torch.nn.Module):
    """Counts the times that its Python runs, which a replay does not.

    A replay cannot see into the counter: a number in the module's state would keep it eager.
    """

    def __init__(self, flaw=None):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        self.register_buffer("calls", torch.zeros(()))
        self.flaw, self.steps, self.runs = flaw, 0, itertools.count()
        self.eval().cuda()

    def python_runs(self):
        return next(self.runs)

    def forward(self, request, scale=1.0):
        next(self.runs)
        if self.flaw == "reads a value":
            scale *= bool(request.abs().max() > 0)
        elif self.flaw == "waits for the device":
            torch.cuda.synchronize()
        elif self.flaw == "ruins the capture":
            torch.cuda.current_stream().query()
        elif self.flaw == "changes its argument":
            request += 1
        elif self.flaw == "counts its steps":
            self.steps += 1
            scale *= self.steps
        self.calls += 1
        return {"states": self.layer(request) * scale, "name": "model"}


class Holder:
    def __init__(self):
        self.model = Model()

    def __call__(self, request):
        return self.model(request.cuda())["states"].cpu()


class Adapters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = torch.nn.ParameterDict({"a": torch.tensor(2.0), "b": torch.tensor(3.0)})
        self.active = ["a"]
        self.cuda()

    def choose(self, name):
        self.active[0] = name

    def move(self, value):
        self.scales["a"].data = torch.tensor(value, device="cuda")

    def forward(self, request):
        return request * self.scales[self.active[0]] + torch.tensor(0.0, device=request.device)


def bert(kind="bert", attention=None):
    """It has 50 positions, which is no power of two."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=100, max_position_embeddings=50, pad_token_id=1, **sizes
    )
    return transformers.AutoModel.from_config(config, attn_implementation=attention).eval().cuda()


class Tokenizing:
    def __init__(self):
        self.model = bert()

    @torch.no_grad()
    def __call__(self, texts):
        rows = [torch.tensor([2 + ord(letter) % 98 for letter in text]) for text in texts]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1).cuda()
        mask = ids != 1
        states = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return (states * mask[..., None]).sum(1).cpu()


class Running(torch.nn.Module):
    def __init__(self, flaw=None):
        super().__init__()
        self.flaw = flaw

    def forward(self, x):
        if self.flaw == "counts the padding":
            return x.mean(1)
        return x[:, ::2] * 2 if self.flaw == "halves the length" else x.cumsum(1)


class Filtering(torch.nn.Module):
    """How much it keeps depends on the values, as in a detector."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(16)))
        self.head = torch.nn.Linear(32, 2)
        self.requires_grad_(False).cuda()

    def forward(self, request):
        return self.head((request + self.backbone(request))[request[..., 0] > 0])


def memory_in_use():
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def random_sum():
    return torch.rand(4, device="cuda").sum().item()


def disturb(seconds):
    """Does all that CUDA forbids beside a capture."""
    end, rounds = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        assert torch.ones(1 << 22, device="cuda").sum().item() == 1 << 22
        torch.cuda.synchronize()
        torch.accelerator.synchronize()
        torch.cuda.empty_cache()
        rounds += 1
    return rounds


@torch.no_grad()
def capture_by_hand(model, request):
    graph, fixed = torch.cuda.CUDAGraph(), request.clone()
    with torch.cuda.graph(graph):
        time.sleep(0.02)
        answer = model(fixed)["states"]
    return graph, fixed, answer


def capture_repeatedly(request, times):
    model, answers = Model(), []
    model(request)
    for _ in range(times):
        graph, _fixed, answer = capture_by_hand(model, request)
        graph.replay()
        answers.append(answer.clone())
    return answers


class CapturedInFactory:
    def __init__(self, request):
        self.model = Model()
        self.model(request)
        self.graph, self.fixed, self.answer = capture_by_hand(self.model, request)

    def __call__(self):
        torch.cuda.empty_cache()
        self.graph.replay()
        return self.answer.clone()


@torch.no_grad()
def compile_and_replay(request):
    compiled = torch.compile(lambda x: (x @ x.mT).sin() + 1, mode="reduce-overhead")
    answers = [compiled(request).clone() for _ in range(4)]
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    return answers[-1], len(list(manager.get_roots()))


def spin_in_a_capture(how):
    graph = torch.cuda.CUDAGraph()
    if how == "by hand":
        graph.capture_begin()
        while True:
            pass
    while True:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            torch.ones(4, device="cuda")


def count_rounds_in(seconds):
    """A shut gate would keep it waiting for a minute, and then fail it."""
    return disturb(seconds), random_sum() > 0
