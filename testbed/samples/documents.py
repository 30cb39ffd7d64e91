"""PDFs written object by object, so that a test knows exactly what is on each page."""

LETTER = (612, 792)


def page(drawing="", size=LETTER, extra="", resources=""):
    """`drawing` is a content stream, in which /F is Helvetica Bold."""
    return drawing, size, extra, resources


def word_page(word):
    return page(f"BT /F 110 Tf 50 420 Td ({word}) Tj ET")


def painted_page(colours, size=LETTER, extra=""):
    """Four plain quarters, in reading order."""
    width, height = size[0] / 2, size[1] / 2
    corners = ((0, height), (width, height), (0, 0), (width, 0))
    fills = (
        f"{r / 255:.4f} {g / 255:.4f} {b / 255:.4f} rg {x} {y} {width} {height} re f"
        for (r, g, b), (x, y) in zip(colours, corners, strict=True)
    )
    return page(" ".join(fills), size, extra)


def pdf(*pages, objects=(), catalog="", trailer=""):
    """`objects` are numbered from 3."""
    first = 3 + len(objects)
    kids = " ".join(f"{first + 2 * n} 0 R" for n in range(len(pages)))
    bodies = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        *objects,
    ]
    font = "/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica-Bold >> >>"
    for drawing, (width, height), extra, resources in pages:
        bodies.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {width} {height}] {extra} "
            f"/Resources << {font} {resources} >> /Contents {len(bodies) + 2} 0 R >>"
        )
        bodies.append(f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream")
    text, table = "%PDF-1.7\n", f"xref\n0 {len(bodies) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(bodies, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    ending = f"trailer\n<< /Size {len(bodies) + 1} /Root 1 0 R {trailer} >>\n"
    return f"{text}{table}{ending}startxref\n{len(text)}\n%%EOF\n".encode("latin-1")


def locked(*pages):
    """With the standard security handler, and a password that is not the empty one."""
    handler = f"<< /Filter /Standard /V 1 /R 2 /P -4 /O <{'a1' * 32}> /U <{'b2' * 32}> >>"
    return pdf(*pages, objects=[handler], trailer=f"/Encrypt 3 0 R /ID [<{'c3' * 16}> <00>]")
