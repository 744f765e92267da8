"""The shape of a convolution. A dense layer is the 1x1 case."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Geometry:
    """A 2-D convolution from [height, width, channels] to [out_height, out_width, out_channels].

    Its weights have `weight_shape`. Taps that fall outside the input read zero, so the padding below
    and to the right follows from the output's size.
    """

    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    out_channels: int
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)  # above and to the left
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    @staticmethod
    def dense(rows: int, channels: int, out_channels: int, groups: int = 1) -> "Geometry":
        """The same matrix applied to each of `rows` vectors."""
        return Geometry(1, rows, channels, 1, rows, out_channels, groups=groups)

    @property
    def fields(self) -> list[int]:
        """As the kernels take it."""
        sizes = self.height, self.width, self.channels, self.out_height, self.out_width, self.out_channels
        return [*sizes, *self.kernel, *self.stride, *self.padding, *self.dilation, self.groups]

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.channels == self.out_channels

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return (self.out_channels, *self.kernel, self.channels // self.groups)

    @property
    def in_size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def out_size(self) -> int:
        return self.out_height * self.out_width * self.out_channels

    @property
    def multiply_adds(self) -> int:
        """For one sample, counting taps that meet padding."""
        return self.out_size * self.kernel[0] * self.kernel[1] * (self.channels // self.groups)

    @property
    def taps_inside(self) -> int:
        """Of all output pixels together, those that do not meet padding."""
        return self._inside(0, self.height, self.out_height) * self._inside(1, self.width, self.out_width)

    def _inside(self, axis: int, size: int, out_size: int) -> int:
        stride = self.stride[axis]
        starts = (tap * self.dilation[axis] - self.padding[axis] for tap in range(self.kernel[axis]))
        return sum(
            len(range(max(0, -(start // stride)), min(out_size, -((start - size) // stride))))
            for start in starts
        )
