ROW, LEFT, WIDTH = 28, 190, 380


def bars(title, values, marked):
    """An SVG with a background of its own, so that it reads on light pages and on dark."""
    scale, height, rows = WIDTH / max(values.values()), 50 + ROW * len(values), []
    for number, (name, value) in enumerate(sorted(values.items(), key=lambda pair: pair[1])):
        y, colour = 42 + ROW * number, "#4353d9" if name == marked else "#b4b7c4"
        rows.append(
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{name}</text>'
            f'<rect x="{LEFT}" y="{y}" width="{value * scale:.1f}" height="19" fill="{colour}"/>'
            f'<text x="{LEFT + value * scale + 6:.1f}" y="{y + 14}">{value:.2f}</text>\n'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1b1c21">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n'
        f'<text x="16" y="24" font-weight="600">{title}</text>\n{"".join(rows)}</svg>\n'
    )
