"""uint8 batches on the device -> the network's input: colour augmentation and normalisation."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainer.config.augment import AugmentConfig
from trainer.data.transforms.crops import FLIP, LEFT, PCA, PHOTOMETRIC, TOP, square_side
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.raw_images import RawImages
from trainer.data.transforms.views import Views

LUMA = (0.299, 0.587, 0.114)


def _mean_views(mean_image: Tensor, views: Views) -> Tensor:
    """The mean image, cut as the photos are."""
    planes = [Image.fromarray(plane.numpy()) for plane in mean_image.permute(2, 0, 1).contiguous()]
    return torch.from_numpy(np.stack([list(views.of(plane)) for plane in planes], axis=-1))


class ViewInput:
    """The device's part of the test-time views: mirrors, ten crops and normalisation."""

    def __init__(self, preprocessing: Preprocessing, crops: int, device: torch.device) -> None:
        self.views = preprocessing.views(crops)
        self.count = self.views.count
        self.mean = torch.tensor(preprocessing.mean, device=device)
        self.std = torch.tensor(preprocessing.std, device=device)
        image = preprocessing.mean_image
        self.mean_views = None if image is None else _mean_views(image, self.views).to(device)

    def __call__(self, pixels: Tensor) -> Tensor:
        """[images, views, H, W, 3] -> [images * count, 3, H, W]."""
        values = pixels.float()
        if self.mean_views is not None:
            values -= self.mean_views
        if self.views.adds_mirrors:
            values = torch.cat([values, values.flip(3)], dim=1)
        if self.views.windows == 5:
            # Mirrored first, as in torchvision: with an odd margin the two centres differ.
            windows = self.views.five_windows(values.shape[2])
            values = torch.stack([values[:, :, rows, columns] for rows, columns in windows], dim=2)
        return RawImages(values.flatten(0, -4), self.mean, self.std).normalized()


class ColourChanges:
    """Photometric distortion, AlexNet's colour noise, and taking away a mean image."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        augment: AugmentConfig,
        colour_axes: Tensor | None,
        device: torch.device,
    ) -> None:
        self.augment = augment
        self.mean = torch.tensor(preprocessing.mean, device=device)
        self.std = torch.tensor(preprocessing.std, device=device)
        self.luma = torch.tensor(LUMA, device=device)
        self.colour_axes = None if colour_axes is None else colour_axes.to(device)
        self.mean_windows = None
        if preprocessing.mean_image is not None:
            crop = preprocessing.crop
            side = square_side(crop)
            square = _mean_views(preprocessing.mean_image, Views(side, side))[0].to(device)
            # A view of every window: [mirrored, top, left, H, W, 3].
            windows = torch.stack([square, square.flip(1)]).unfold(1, crop, 1).unfold(2, crop, 1)
            self.mean_windows = windows.permute(0, 1, 2, 4, 5, 3)

    def __call__(self, pixels: Tensor, draws: Tensor) -> RawImages:
        if not self.augment.photometric and self.colour_axes is None and self.mean_windows is None:
            return RawImages(pixels, self.mean, self.std)
        values = pixels.float()
        if self.augment.photometric:
            values = self._photometric(values, draws[:, PHOTOMETRIC])
        if self.colour_axes is not None:
            shift = (self.augment.pca_noise * draws[:, PCA]) @ self.colour_axes
            values.flatten(2).add_(shift.repeat(1, values.shape[2])[:, None])
        if self.mean_windows is not None:
            values -= self._mean_under(self.mean_windows, draws)
        return RawImages(values, self.mean, self.std)

    def _photometric(self, values: Tensor, draws: Tensor) -> Tensor:
        """Brightness, contrast and saturation make one affine map of each image's colours."""
        factors = 1 + self.augment.photometric * (2 * draws - 1)
        brightness, contrast, saturation = factors[:, :, None, None].unbind(1)
        colours = values.flatten(1, 2)
        grey = (values.mean(1).mean(1) @ self.luma)[:, None, None]
        identity = torch.eye(3, device=values.device)
        mix = saturation * identity + (1 - saturation) * self.luma[:, None]
        mixed = torch.bmm(colours, brightness * contrast * mix)
        return mixed.add_(brightness * (1 - contrast) * grey).clamp_(0, 255).view_as(values)

    @staticmethod
    def _mean_under(windows: Tensor, draws: Tensor) -> Tensor:
        """The window of the mean image that `TrainingCrop` chose with the same draws."""
        offsets = windows.shape[1]
        top = (draws[:, TOP] * offsets).long().clamp_(max=offsets - 1)
        left = (draws[:, LEFT] * offsets).long().clamp_(max=offsets - 1)
        mirrored = draws[:, FLIP] < 0.5
        return windows[mirrored.long(), top, torch.where(mirrored, offsets - 1 - left, left)]
