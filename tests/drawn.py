"""Reads what a report's figure shows from its matplotlib objects."""


def figure_text(figure):
    """Return each panel's notes and title, and then the caption, on one line."""
    headings = [text for axes in figure.axes for text in (axes.texts[-1].get_text(), axes.get_title("left"))]
    return " ".join(" ".join([*headings, figure.texts[0].get_text()]).split())


def map_cells(axes):
    """Return the text of each cell of a heat map, by the labels of its column and its row."""
    columns, rows = ([tick.get_text() for tick in axis.get_ticklabels()] for axis in (axes.xaxis, axes.yaxis))
    return {(columns[text.get_position()[0]], rows[text.get_position()[1]]): text for text in axes.texts[:-1]}


def legend_labels(legend):
    return [" ".join(text.get_text().split()) for text in legend.get_texts()]
