"""Backbones from timm."""

from typing import Any

from torch import Tensor, nn

from layerwatt._extras import require
from layerwatt.kindle._errors import nearest, quote


class Pretrained(nn.Module):
    """A timm model. With `features_only`, it gives its last map, or all if `use_feature_maps`."""

    def __init__(
        self,
        model_name: str,
        use_feature_maps: bool = False,
        features_only: bool = True,
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        timm = require("timm", "A PreTrained row", "timm")
        if not isinstance(model_name, str) or not (":" in model_name or timm.is_model(model_name)):
            offer = nearest(model_name, timm.list_models())
            raise ValueError(f"timm has no model {quote(model_name)}. {offer}")
        self.module = timm.create_model(
            model_name, pretrained=pretrained, features_only=features_only
        )
        self.pass_last = features_only and not use_feature_maps

    def forward(self, x: Tensor) -> Any:
        return self.module(x)[-1] if self.pass_last else self.module(x)


class PretrainedFeatureMap(nn.Module):
    """Picks one of a backbone's maps."""

    def __init__(self, feature_idx: int = -1) -> None:
        super().__init__()
        self.feature_idx = feature_idx

    def forward(self, x: list[Tensor]) -> Tensor:
        return x[self.feature_idx]
