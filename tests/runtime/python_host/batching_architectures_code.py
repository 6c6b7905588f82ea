"""Stock architectures of transformers, tiny and with random weights."""

import torch
import transformers

SIZES = {
    "vocab_size": 99,
    "hidden_size": 32,
    "embedding_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.3,
    "use_cache": False,
}
_FUNNEL = {"block_sizes": [1, 1], "d_head": 16, "d_inner": 32, "num_hidden_layers": None}
OWN_SIZES = {
    "distilbert": {"hidden_dim": 32},
    "funnel": _FUNNEL | {"architectures": ["FunnelModel"]},
    "mobilebert": {"intra_bottleneck_size": 32, "true_hidden_size": 32},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32},
}


def load(name, dtype=torch.float32, kind="AutoModel"):
    torch.manual_seed(0)
    sizes = {k: v for k, v in (SIZES | OWN_SIZES.get(name, {})).items() if v is not None}
    model = getattr(transformers, kind).from_config(
        transformers.AutoConfig.for_model(name, **sizes)
    )
    return model.to(dtype).eval().requires_grad_(False)


class Writer:
    def __init__(self, name):
        self.model = load(name, kind="AutoModelForCausalLM")

    def __call__(self, input_ids, attention_mask, do_sample, keeps_prompt):
        tokens = self.model.generate(
            input_ids,
            attention_mask=attention_mask,
            do_sample=do_sample,
            min_new_tokens=3,
            max_new_tokens=3,
        )
        return tokens if keeps_prompt else tokens[:, -3:]


class Scorer:
    """Its answers are Python's floats, which do not show how exact they are."""

    def __init__(self, precision):
        self.model = load("bert", torch.bfloat16 if precision == "weights" else torch.float32)
        self.autocast = torch.autocast("cpu", enabled=precision == "autocast")

    def __call__(self, input_ids, attention_mask):
        with self.autocast:
            return self.model(input_ids, attention_mask).pooler_output.float().softmax(1).tolist()
