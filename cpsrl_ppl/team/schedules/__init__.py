"""When a continuing team replans. Each schedule has a file, and a line here that gives it its name."""

from .base import Schedule
from .doubling import Doubling
from .tsde import TSDE

SCHEDULES: dict[str, Schedule] = {
    "doubling": Doubling(),
    "tsde": TSDE(),
}
