"""A frame of the timeline in Chromium, while panning a million events and ten thousand."""

import contextlib
import tempfile
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Ratio, main
from jaxmagic._src.model.events import Events, Lane
from jaxmagic._src.model.profile import Op, Profile
from jaxmagic._src.model.record import CATEGORIES
from tests.support.browser import Window, chromium

LANES, OPS, SPAN_NS = 10, 240, 10**10
ROUNDS = 10

# A frame runs from the wheel event, through the components, until the canvas has its pixels.
# Each frame of a round uncovers time that was not on screen.
PAN = """async (canvas, pixels) => {
    const pen = canvas.getContext("2d");
    const picture = () => pen.getImageData(0, 24, canvas.width, 1).data;
    const times = [];
    for (let frame = 0; frame < 21; frame++) {
        await new Promise(requestAnimationFrame);
        const before = picture();
        const start = performance.now();
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaX: pixels }));
        await Promise.resolve();
        const after = picture();
        times.push(performance.now() - start);
        if (after.join() === before.join()) throw new Error("the timeline did not move");
    }
    return times;
}"""


def profile_of(count: int) -> Profile:
    """Ops of every category in random order, which keep each lane about 70% busy."""
    random = np.random.default_rng(0)
    slots = random.exponential(SPAN_NS * LANES / count, (LANES, count // LANES)).astype(np.int64)
    op = random.integers(0, OPS, count, np.int32)
    names = tuple(f"fusion.{index}" for index in range(OPS))
    events = Events(
        lanes=tuple(Lane(name=f"stream {i}", kind="device", device="gpu:0") for i in range(LANES)),
        names=names,
        start_ns=(np.cumsum(slots, axis=1) - slots).ravel(),
        duration_ns=(slots.ravel() * random.uniform(0.4, 1, count)).astype(np.int64),
        lane=np.repeat(np.arange(LANES, dtype=np.int32), count // LANES),
        name=op,
        kind=np.zeros(count, np.uint8),
        op=op,
        line=np.full(count, -1, np.int32),
    )
    ops = (Op(name=name, category=CATEGORIES[i % len(CATEGORIES)]) for i, name in enumerate(names))
    return Profile(framework="jax", ops=tuple(ops), events=events)


def measure() -> Iterator[Ratio]:
    with (
        chromium() as browser,
        tempfile.TemporaryDirectory() as folder,
        contextlib.ExitStack() as stack,
    ):
        roots = []
        for count in (10_000, 1_000_000):
            window = stack.enter_context(contextlib.closing(Window(browser, height=800)))
            roots.append(window.open_report(profile_of(count), folder))
            roots[-1].get_by_role("tab", name="Timeline").click()
        for presses, in_view in ((1, "half"), (2, "an eighth")):
            for root in roots * presses:
                root.get_by_role("button", name="Zoom in").click()
            steps = [17, -17] * (ROUNDS // 2)
            rounds = [[r.locator("canvas").evaluate(PAN, px) for r in roots] for px in steps]
            few, many = np.median(np.mean(rounds, axis=2), axis=0).tolist()
            name = f"timeline frame, 1,000,000 over 10,000 events, {in_view} in view"
            yield Ratio(name, many / few, high=3, detail=f"{many:.2f} ms, {few:.2f} ms")


if __name__ == "__main__":
    main(measure)
