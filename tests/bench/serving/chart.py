"""Draws the comparison as bars: a panel for each shape, a cluster for each load."""

from html import escape

# Only these are drawn, since they all read 4.5 bits a weight.
COLOURS = {"Weft g32": "#1f6feb", "llama.cpp": "#9aa1a9", "ik_llama.cpp": "#c9ced4"}
LABELS, PANEL, BAR, TOP = 250, 300, 13, 60


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw(ratios: dict[str, dict[str, dict[str, float]]]) -> str:
    """`ratios` goes by shape, load and contender. Each cluster is scaled to its longest bar."""
    loads = next(iter(ratios.values()))
    names = [name for name in COLOURS if name in next(iter(loads.values()))]
    cluster = BAR * (len(names) + 1)
    width, height = LABELS + PANEL * len(ratios), TOP + cluster * len(loads)

    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for index, name in enumerate(names):
        x = 10 + 120 * index
        parts.append(f'<rect x="{x}" y="10" width="11" height="11" fill="{COLOURS[name]}"/>')
        parts.append(text(x + 16, 20, name))
    for row, title in enumerate(loads):
        parts.append(text(10, TOP + cluster * (row + 0.5), title))
    for column, (shape, rows) in enumerate(ratios.items()):
        x = LABELS + PANEL * column
        parts.append(text(x, TOP - 10, shape, 'font-weight="bold"'))
        for row, bars in enumerate(rows.values()):
            drawn = [name for name in names if name in bars]
            longest = max(bars[name] for name in drawn)
            for index, name in enumerate(drawn):
                y = TOP + cluster * row + BAR * index
                length = (PANEL - 60) * bars[name] / longest
                size = f'width="{length:.0f}" height="{BAR - 2}"'
                parts.append(f'<rect x="{x}" y="{y}" {size} fill="{COLOURS[name]}"/>')
                parts.append(text(x + length + 4, y + 10, f"{bars[name]:.2f}x", 'font-size="11"'))
    frame = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
