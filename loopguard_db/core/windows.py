"""Counting in sliding windows."""

from bisect import bisect_left, bisect_right


def fullest(times: list[int], at: int, window: int) -> int:
    """The most of these sorted times that any one window round the moment `at` holds.

    Two times exactly a window apart are not in one window.
    """
    first = bisect_right(times, at - window)
    if not times or times[-1] <= at:
        return len(times) - first

    # The moment is late, so the windows that reach past it count too.
    most = bisect_left(times, at + window) - bisect_left(times, at)
    while first + most < len(times) and times[first] <= at:
        if times[first + most] - times[first] < window:
            most = bisect_left(times, times[first] + window) - first
        else:  # Skip every start that is too early to reach one more event.
            first = bisect_right(times, times[first + most] - window)
    return most
