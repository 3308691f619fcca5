import io
import random

import pytest
from PIL import ExifTags, Image
from pypdf import PdfWriter

from agentloop import File
from agentloop.errors import ModelError
from agentloop.testing import ScriptedModel, call


def saved(image, kind="PNG", **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def pdf(name, pages, padding=0):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    writer.add_attachment("padding", bytes(padding))
    writer.write(data := io.BytesIO())
    return File(name, data.getvalue())


def reader_of_pdfs(*steps, **options):
    model = ScriptedModel(*steps, **{"default": "OK."} | options)
    model.reads_pdfs = True
    return model


def documents(request):
    return [(each.name, each.pages) for message in request.messages for each in message.documents]


@pytest.mark.parametrize("giver", ["person", "tool"])
async def test_a_large_photo_is_scaled_down_and_upright(start, giver):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    noise = Image.frombytes("RGB", (2000, 1000), random.Random(1).randbytes(6_000_000))
    photo = File("photo.jpg", saved(noise, "JPEG", quality=100, subsampling=0, exif=exif))

    async def camera() -> File:
        return photo

    model = ScriptedModel(*[call("camera")] * (giver == "tool"), default="OK.")
    agent = await start(model, tools=[camera])
    await agent.ask("Look", attachments=[photo] * (giver == "person"))
    await agent.ask("Again")
    (sent,) = model.requests[-1].images
    width, height = Image.open(io.BytesIO(sent.data)).size
    assert len(photo.data) > 5_000_000 and len(sent.data) <= 700_000
    assert width < height <= 1568


@pytest.mark.parametrize(("mode", "colour", "shade"), [("RGBA", (0, 0, 0, 0), 255), ("I;16", 32768, 128), ("1", 0, 0)])
async def test_a_scaled_image_keeps_its_look(start, mode, colour, shade):
    agent = await start(model := ScriptedModel("OK."))
    await agent.ask("Look", attachments=[File("wide.png", saved(Image.new(mode, (2000, 20), colour)))])
    (sent,) = model.requests[0].images
    assert (sent.media_type, Image.open(io.BytesIO(sent.data)).getpixel((5, 5))) == ("image/jpeg", (shade,) * 3)


async def test_an_image_that_would_fill_the_memory_is_named_and_left_out(start):
    agent = await start(model := ScriptedModel("OK."))
    reply = await agent.ask("Look", attachments=[File("bomb.png", saved(Image.new("1", (8000, 8000))))])
    assert reply.notices == ("I cannot read the attachment `bomb.png`: it has more than 50 million pixels.",)
    assert model.requests[0].images == []


async def test_an_outage_that_speaks_of_images_withdraws_none(start):
    down = ModelError("llama-vision: invalid image server", status=503, retryable=True)
    agent = await start(model := ScriptedModel(default=lambda request: down))
    with pytest.raises(ModelError):
        await agent.ask("Look", attachments=[File("dot.png", data := saved(Image.new("1", (8, 8))))])
    model.default = "OK."
    await agent.ask("Now?")
    assert [each.data for each in model.requests[-1].images] == [data]


async def test_pdfs_of_people_and_tools_reach_a_model_that_reads_them(start):
    async def report() -> File:
        return pdf("report.pdf", 3)

    model = reader_of_pdfs(ModelError("Wrong key.", status=401), call("report"))
    agent = await start(model, tools=[report])
    with pytest.raises(ModelError):
        await agent.ask("Read", attachments=[first := pdf("a.pdf", 1)])
    await agent.ask("And this", attachments=[pdf("b.pdf", 2)])
    assert documents(model.requests[-1]) == [("a.pdf", 1), ("b.pdf", 2), ("report.pdf", 3)]
    assert model.requests[-1].messages[1].documents[0].data == first.data


async def test_any_other_model_is_told_of_a_pdf(start):
    agent = await start(model := ScriptedModel("OK."))
    await agent.ask("Read", attachments=[pdf("a.pdf", 1)])
    assert documents(model.requests[0]) == [] and "It is saved, but it is not text" in model.requests[0].text


@pytest.mark.parametrize(("pages", "padding"), [(4, 0), (1, 7_500_000)])
async def test_pdfs_are_bounded_by_the_window_and_by_bytes(start, pages, padding):
    agent = await start(model := reader_of_pdfs(context_window=32_000))
    await agent.ask("Read", attachments=[pdf("old.pdf", pages, padding)])
    reply = await agent.ask("Read", attachments=[pdf("new.pdf", pages, padding), pdf("book.pdf", 50)])
    assert documents(model.requests[-1]) == [("new.pdf", pages)]
    assert reply.notices == ("I left out `book.pdf`: the model has no room for so much at once.",)


async def test_a_refused_pdf_fails_no_turn(start):
    model = reader_of_pdfs(
        default=lambda it: ModelError("No.", status=422) if ("bad.pdf", 1) in documents(it) else "OK."
    )
    agent = await start(model)
    reply = await agent.ask("Read", attachments=[pdf("bad.pdf", 1), pdf("good.pdf", 1)])
    assert reply.notices == ("I cannot read the attachment `bad.pdf`: the model's provider refused this PDF.",)
    assert documents(model.requests[-1]) == [("good.pdf", 1)]
