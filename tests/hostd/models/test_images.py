import base64
import io
import json
import random
import re

import pytest
from PIL import Image as Pillow

from hostd.models.scaling import MAX_EDGE, MAX_ENCODED, scale_all
from hostd.testing import Call
from runtime_bridge import Image, ToolOutput


def encoded(image, kind="PNG"):
    image.save(buffer := io.BytesIO(), kind)
    return base64.b64encode(buffer.getvalue()).decode()


def opened(data):
    return Pillow.open(io.BytesIO(base64.b64decode(data)))


def images_in(request):
    return re.findall(r"base64,([^\"]+)", json.dumps(request.body))


async def test_a_tall_image_is_scaled_and_a_damaged_one_hides_no_other(host, model):
    small, tall = (encoded(Pillow.new("RGB", size)) for size in ((8, 8), (320, 9_000)))
    parts = [
        {"type": "image", "media_type": "image/png", "data": data}
        for data in (tall, tall[:400], small)
    ]
    model.default = "ok"
    await host.run(parts, session := await host.session())
    [request] = model.requests
    scaled, unchanged = images_in(request)
    assert (opened(scaled).height, unchanged) == (MAX_EDGE, small)
    assert "damaged" in request.text
    assert (await host.events(session, "message"))[0]["images"][0]["data"] == tall


def test_a_heavy_image_shrinks_and_a_mislabelled_one_gets_its_true_type():
    noise = Pillow.frombytes("RGB", (700, 700), random.Random(1).randbytes(3 * 700 * 700))
    clear = Pillow.new("RGBA", (8, 8))
    (_, light), (kind, white) = scale_all(
        [("image/png", encoded(noise)), ("image/gif", encoded(clear))]
    )
    assert (len(light) <= MAX_ENCODED, opened(light).size) == (True, (700, 700))
    assert (kind, opened(white).getpixel((0, 0))) == ("image/png", (255, 255, 255))


@pytest.mark.slow
async def test_old_screenshots_leave_and_the_user_s_own_stays(host, model):
    own, *shots = (encoded(Pillow.new("RGB", (8, 8 + number))) for number in range(8))
    left = iter(shots)
    host.bridge().add_tool(
        "shoot", lambda: ToolOutput("shot", images=(Image("image/png", next(left)),) * 5)
    )
    model.script(*[Call("shoot")] * 7, "done")
    result = await host.run([{"type": "image", "media_type": "image/png", "data": own}])
    assert result["text"] == "done"
    for request, newest in zip(model.requests[1:], shots, strict=True):
        sent = images_in(request)
        assert (sent[0], sent[-5:], len(sent) <= 20) == (own, [newest] * 5, True)
