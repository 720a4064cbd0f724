"""Matches features against a gallery's entries, and says how near is near enough.

Live galleries, galleries inside a release and calibration all score through this package. It needs only numpy.
"""

from cutlayer.matching.gallery import Gallery
from cutlayer.matching.matcher import Entries, Matcher, Matches
from cutlayer.matching.thresholds import NOT_CALIBRATED, Calibration

__all__ = ["NOT_CALIBRATED", "Calibration", "Entries", "Gallery", "Matcher", "Matches"]
