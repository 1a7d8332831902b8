"""The base class of the encoders that are loaded with Hugging Face's `transformers`."""

from functools import cached_property
from typing import Any

from fsar.pipeline.encoders.base import Encoder
from fsar.pipeline.encoders.checkpoint import Checkpoint, loading

_PREPROCESSING = ("size", "crop_size", "do_center_crop", "resample", "image_mean", "image_std")


class HuggingFaceEncoder(Encoder):
    """Loads `checkpoint` with `AutoModel`. Code that comes with a model is never run."""

    checkpoint: Checkpoint
    processor: Any

    @cached_property
    def config(self) -> Any:
        import transformers

        self.checkpoint.read_json("config.json")
        with loading(self.checkpoint.name, self.checkpoint.flag):
            return transformers.AutoConfig.from_pretrained(self.checkpoint.folder, trust_remote_code=False)

    def record(self) -> dict[str, Any]:
        given = self.processor.to_dict()
        used = {
            key: given.get(key) for key in _PREPROCESSING if key != "crop_size" or given["do_center_crop"]
        }
        sizes = {key: {k: v for k, v in dict(used[key]).items() if v} for key in used if key.endswith("size")}
        return {
            "model": self.checkpoint.name,
            "weights": self.checkpoint.digest,
            "preprocessing": used | sizes,
        }

    def pretrained(self) -> Any:
        """Load the model in float32."""
        import transformers

        transformers.logging.disable_progress_bar()
        with loading(self.checkpoint.name, self.checkpoint.flag):
            model, report = transformers.AutoModel.from_pretrained(
                self.checkpoint.weights[0].parent, output_loading_info=True, trust_remote_code=False
            )
            if report["missing_keys"]:
                raise ValueError("some of the model's weights are not in it")
        return model.float()
