import os

import pytest
import torch

# A test cannot write to the user's cache. This must precede the import of transformers.
os.environ["HF_HOME"] = os.path.join(os.environ["TEST_TMPDIR"], "huggingface")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny_classifier(tmp_path_factory):
    """A folder with a seeded random model, whose tokenizer has no length limit of its own."""
    import transformers

    folder = tmp_path_factory.mktemp("models") / "tiny model"
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film the cafe".split()  # noqa: SIM905
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=64,
        initializer_range=0.5,
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder
