from playwright.sync_api import sync_playwright

import undermap
from undermap.core.embedding import EMBEDDING

NASTY = "<script>document.title='ran'</script> $\\frac{ $"


def test_the_report_opens_offline_wide_and_narrow_and_text_stays_text(mapped, program, tmp_path):
    samples = mapped.samples.rename(columns={"y": NASTY}).assign(survey=["=1+1", "<b>old</b>"] * 30)
    samples.loc[3, ["lon", "lat"]] = 0.0
    undermap.make_map(samples, NASTY, tmp_path, embeddings=mapped.raster, dataset="survey", quiet=True)
    assert ",=1+1" not in (tmp_path / "cv.csv").read_text()
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program("chromium")).new_context(offline=True).new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert NASTY in page.inner_text("h1")
        assert page.inner_text(".verdict").startswith("Expect this map")
        assert all(text in page.inner_text("body") for text in (EMBEDDING.attribution, "<b>old</b>", "(0, 0)"))
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) == 6
        assert min(widths) > 300
        for width in (1300, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in requested if not url.startswith(("file:", "data:"))] == []
