"""Digits as a finger might draw them: curves through points on a grid about 6 wide and 10 high."""

import numpy as np
from scipy.interpolate import CubicSpline

# A bar starts a new stroke, or turns a sharp corner.
DIGITS = [
    (0, "3,0 0.7,2 0,5 0.8,8.5 3,10 5.3,8.5 6,5 5.3,1.5 3,0"),
    (0, "4,0 1,1.5 0,6 2,10 6,9 8,4 6,0.3 3,0.6"),
    (1, "3,0 3,10"),
    (1, "1,3 4,0 | 4,0 4,10"),
    (1, "1.5,2 3,0 | 3,0 3,10 | 1,10 5,10"),
    (2, "0.5,2 3,0 5.3,2 4,5.5 0,10 | 0,10 6.5,10"),
    (2, "0,1.5 3,0 5,3 3,8 0.8,10 0,8.7 1.5,7.8 4,9 7,10"),
    (3, "0.5,1 3,0 5.2,2 2.5,4.7 | 2.5,4.7 5.8,7 3.5,10 0,9"),
    (3, "0.5,0 5.5,0 | 5.5,0 2.5,4 | 2.5,4 6,6.5 3.5,10 0,9"),
    (4, "4.5,0 0,6.5 | 0,6.5 6.5,6.5 | 4.5,0 4.5,10"),
    (4, "1.5,0 0,6 | 0,6 6.5,6 | 5,2 4.3,10"),
    (4, "0.5,0 0.3,5 | 0.3,5 5.5,5 | 5.5,0 5.5,10"),
    (5, "5.8,0 1,0 | 1,0 0.7,4.3 | 0.7,4.3 3.5,3.9 5.8,6.8 3.3,10 0,9"),
    (5, "1.5,0.5 0.5,4.5 | 0.5,4.5 4,4.5 5,7.5 3,10 0.5,9.5 | 1.5,0.5 7,0"),
    (6, "4.5,0 1.3,2.7 0,7 2.8,10 5.8,7.6 3.6,5 0.2,6.8"),
    (6, "5.3,0.7 3,0 0.5,3 0.4,8 3,10 5.7,7.4 3.4,4.5 0.3,6"),
    (7, "0,0 6,0 | 6,0 2,10"),
    (7, "0.5,0.3 5.5,0 | 5.5,0 2.5,10 | 1.5,5.2 6.3,5"),
    (8, "3,4.7 0.7,2.3 3,0 5.3,2.3 3,4.7 0.2,7.6 3,10 5.8,7.6 3,4.7"),
    (8, "5.5,1 3,0 0.8,2 3,5 5,8 2.7,10 0.5,8 3,4.8 6,1.3"),
    (9, "5.5,2 3,0 0.3,2.5 2.7,5 5.5,2.5 | 5.5,1.5 5.5,6 3.8,9.5 0.7,9.4"),
    (9, "5.5,1 3,0 0.3,2.7 2.5,4.8 5.5,2 | 5.5,1 5,10"),
]


def strokes(text, slant=0.0, width=1.0, steps=12):
    """Each stroke's points, in a box about 1 high."""
    curves = []
    for stroke in text.split("|"):
        knots = np.array([point.split(",") for point in stroke.split()], float) / 10
        x, y = CubicSpline(np.linspace(0, 1, len(knots)), knots)(np.linspace(0, 1, steps * (len(knots) - 1) + 1)).T
        curves.append(np.stack([x * width + slant * (0.5 - y), y], axis=1))
    return curves


def draw(page, text, left, top, height):
    """Draw on the page's pad with a finger, which unlike a mouse could also scroll the page."""
    pad = page.locator("#pad")
    pad.wait_for()
    box, screen = pad.bounding_box(), page.context.new_cdp_session(page)
    for stroke in strokes(text, steps=4):
        for i, (x, y) in enumerate((stroke * height + (box["x"] + left, box["y"] + top)).tolist()):
            touch = {"type": "touchMove" if i else "touchStart", "touchPoints": [{"x": x, "y": y}]}
            screen.send("Input.dispatchTouchEvent", touch)
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
