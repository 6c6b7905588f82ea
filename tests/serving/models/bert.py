"""For the benchmark, which saves the weights two folders above the repository."""

import torch
import transformers
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        torch.set_num_threads(1)
        weights = f"{args['model_repository']}/../../../weights"
        self.device = "cuda" if args["model_instance_kind"] == "GPU" else "cpu"
        self.model = transformers.BertModel.from_pretrained(weights).eval().to(self.device)
        # On the CPU, from_pretrained leaves them in a mapped file, which processes share too.
        for parameter in self.model.parameters() if args["model_name"] == "copied" else ():
            parameter.data = parameter.data.clone()

    @torch.inference_mode()
    def execute(self, requests):
        rows = (torch.from_numpy(each.inputs()[0].as_numpy())[None] for each in requests)
        results = (self.model(each.to(self.device)).pooler_output[0].cpu() for each in rows)
        tensors = (pb_utils.Tensor("OUT", each.numpy()) for each in results)
        return [pb_utils.InferenceResponse([each]) for each in tensors]
