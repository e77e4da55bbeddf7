"""PyTorch pieces shared by the speaker network and the speech detector."""

import io
import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.units import BLOCK_FRAMES


class Conv(nn.Module):
    """Convolution over [time, band] with batch norm. The weight is a matrix, as Muon needs."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: tuple[int, int] = (3, 3),
        stride: tuple[int, int] = (1, 1),
    ) -> None:
        super().__init__()
        self.shape = (outputs, *kernel, inputs)
        self.stride = stride
        self.padding = (kernel[0] // 2, kernel[1] // 2 * (kernel[1] % 2))
        fan_in = inputs * kernel[0] * kernel[1]
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, _ = self.shape
        spans_the_bands = x.shape[3] == width and not self.padding[1] and self.stride == (1, 1)
        if self.training and spans_the_bands:  # as a product, it is several times faster
            rows = functional.pad(x.permute(0, 2, 3, 1).flatten(2), (0, 0, *[height // 2] * 2))
            patches = torch.cat([rows[:, at : at + x.shape[2]] for at in range(height)], 2)
            x = functional.linear(patches, self.weight)[:, :, None].permute(0, 3, 1, 2)
        else:
            x = functional.conv2d(x, self._kernel, None, self.stride, self.padding)
        y: Tensor = self.norm(x)
        return y

    def fused(self) -> nn.Module:
        """The same as one plain convolution, which can run in 8 bits from end to end."""
        outputs, height, width, inputs = self.shape
        plain = nn.Conv2d(inputs, outputs, (height, width), self.stride, self.padding, bias=False)
        plain.weight = nn.Parameter(self._kernel.contiguous())
        return fuse_conv_bn_eval(plain.eval(), self.norm)

    @property
    def _kernel(self) -> Tensor:
        return self.weight.view(self.shape).permute(0, 3, 1, 2)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.layers(x))


class TwoViews(nn.Module):
    """A block without its level, and the same block without its average spectrum."""

    def forward(self, bands: Tensor) -> Tensor:
        # ONNX Runtime rounds a plain mean differently for one block than for several.
        average = functional.adaptive_avg_pool1d(bands.transpose(1, 2), 1).transpose(1, 2)
        level = functional.adaptive_avg_pool1d(average, 1)
        views = torch.stack([bands - level, bands - average], 3)
        return views.permute(0, 3, 1, 2)


class Optimiser:
    """Muon for convolutions and AdamW for the rest, with a warm-up, a plateau and a decay."""

    def __init__(self, model: nn.Module, rate: float, decay: float) -> None:
        matrices = {layer.weight: None for layer in model.modules() if isinstance(layer, Conv)}
        others = [weight for weight in model.parameters() if weight not in matrices]
        self.rate = rate
        self.parts: tuple[torch.optim.Optimizer, ...] = (
            torch.optim.Muon(list(matrices), weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=decay / 4, fused=True),
        )

    def step(self, loss: Tensor, progress: float) -> None:
        torch.autograd.backward(loss)
        share = min(0.02 + progress * 60, 1, 0.005 + 1.5 * (1 - progress))
        for part in self.parts:
            part.param_groups[0]["lr"] = self.rate * share
            part.step()
            part.zero_grad()


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 halves the time on hardware that has it, and is very slow elsewhere."""
    native = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def export(model: nn.Module) -> bytes:
    """The model as ONNX, with the input `bands` of shape [blocks, frames, BANDS]."""
    for parent in list(model.cpu().eval().modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Conv):
                setattr(parent, name, layer.fused())
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            model,
            (torch.zeros(1, BLOCK_FRAMES, BANDS),),
            file,  # type: ignore[arg-type]
            input_names=["bands"],
            dynamic_axes={"bands": {0: "blocks", 1: "frames"}},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
