"""`python -m benchmarks.picture PAGE.html PICTURE.png`: a picture for the docs, of a page that `--html` wrote."""

import argparse
from pathlib import Path

from tests.harness.browser import self_contained_page


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--width", type=int, default=1140, help="of the window, in pixels")
    parser.add_argument("--height", type=int, default=480, help="of the window; a longer page is shown whole")
    parser.add_argument("--top", type=int, metavar="PIXELS", help="only so much of the plot, from its top")
    options = parser.parse_args()
    with self_contained_page(options.page.resolve()) as page:
        page.set_viewport_size({"width": options.width, "height": options.height})
        page.evaluate("Plotly.Plots.resize(document.querySelector('.js-plotly-plot'))")
        plot = page.locator(".js-plotly-plot").bounding_box()
        clip = plot | {"height": options.top} if options.top else None
        page.screenshot(path=options.picture, full_page=True, clip=clip)


if __name__ == "__main__":
    main()
