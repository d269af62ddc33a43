"""Makes small videos, and reads them back with PyAV alone."""

from fractions import Fraction

import av
import numpy as np

TICK = Fraction(1, 90_000)
BARS = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200], [30, 220, 220], [20] * 3, [235] * 3], np.uint8)


def bars():
    return BARS[None].repeat(32, 0).repeat(16, 1)


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)


def uneven(count):
    return np.cumsum([0, *np.resize([3000, 3003, 7500, 1501], count - 1)]).tolist()


def to_yuv(image, matrix, full):
    """Planes by the formulas of ITU-T H.273."""
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114)}[matrix]
    b, g, r = np.moveaxis(image / 255, 2, 0)
    y = red * r + (1 - red - blue) * g + blue * b
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    black, luma, chroma = (0, 255, 255) if full else (16, 219, 224)
    return np.stack([black + luma * y, 128 + chroma * u, 128 + chroma * v]).round().astype(np.uint8)


def write(path, images, *, stamps=None, turn=0, mirror=False, sound=False, colours=None, options=None):
    stamps = stamps or [3600 * at for at in range(len(images))]
    tick = Fraction(1, 25) if path.suffix == ".avi" else TICK
    with av.open(path, "w", options=options) as file:
        video = file.add_stream("libx264", 25, {"crf": "10", "preset": "veryfast"})
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        context = video.codec_context
        video.time_base = context.time_base = tick
        if turn or mirror:
            video.set_display_rotation(turn, hflip=mirror)
        if colours:
            context.colorspace, context.color_range = colours[0], 1 + colours[1]
        audio = file.add_stream("aac", 48_000, layout="mono") if sound else None
        for image, pts in zip(images, stamps):
            if colours:
                y, u, v = to_yuv(image, *colours)
                planes = np.concatenate([y.ravel(), u[::2, ::2].ravel(), v[::2, ::2].ravel()])
                frame = av.VideoFrame.from_ndarray(planes.reshape(-1, y.shape[1]), "yuv420p")
            else:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts, frame.time_base = pts, TICK
            file.mux(video.encode(frame))
        file.mux(video.encode(None))
        if audio:
            wave = np.sin(np.arange(int((stamps[-1] * TICK + 0.3) * 48_000)) / 9, dtype=np.float32)
            frame = av.AudioFrame.from_ndarray(wave[None] / 2, "fltp", "mono")
            frame.sample_rate, frame.pts = 48_000, 0
            file.mux(audio.encode(frame) + audio.encode(None))
    return path


def frames(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def times(path):
    return [frame.pts * frame.time_base for frame in frames(path)]


def sound_packets(path):
    with av.open(path) as file:
        return [(one.pts * one.time_base, bytes(one)) for one in file.demux(audio=0) if one.size]
