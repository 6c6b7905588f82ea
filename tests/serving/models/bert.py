"""For the benchmark, which saves the weights two folders above the repository."""

import torch
import transformers
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        torch.set_num_threads(1)
        weights = f"{args['model_repository']}/../../../weights"
        self.model = transformers.BertModel.from_pretrained(weights).eval()
        # On the CPU, from_pretrained leaves them in a mapped file, which processes share too.
        for parameter in self.model.parameters() if args["model_name"] == "copied" else ():
            parameter.data = parameter.data.clone()

    @torch.inference_mode()
    def execute(self, requests):
        rows = (torch.from_numpy(each.inputs()[0].as_numpy())[None] for each in requests)
        results = (self.model(each).pooler_output[0].numpy() for each in rows)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", each)]) for each in results]
