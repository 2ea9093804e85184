"""The numerals of automatic lists, and the names of months."""

from string import ascii_lowercase

# Not the `calendar` module's, which follow the program's locale.
_MONTHS = "January February March April May June July August September October November December"
MONTHS = _MONTHS.split()
_ROMAN = {
    **{"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50},
    **{"xl": 40, "x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1},
}
_ALPHABETS = {
    "a": ascii_lowercase,
    "а": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "α": "αβγδεζηθικλμνξοπρστυφχψω",
    "甲": "甲乙丙丁戊己庚辛壬癸",
    "①": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
}
_HAN = ("", *"一二三四五六七八九")


def numeral(number: int, first: str) -> str:
    """Write a number in the style whose first numeral is `first`, or else in digits.

    >>> [numeral(14, first) for first in ("1", "A", "i", "1st", "一")]
    ['14', 'N', 'xiv', '14th', '十四']
    """
    if not first:
        return ""
    if first.isupper() and first.lower() != first:
        return numeral(number, first.lower()).upper()
    if first == "01":
        return f"{number:02}"
    if first == "1st":
        ending = (
            None if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10)
        )
        return f"{number}{ending or 'th'}"
    if first == "i" and 0 < number < 4000:
        return _roman(number)
    if first in _ALPHABETS and 0 < number < 800:
        rounds, place = divmod(number - 1, len(_ALPHABETS[first]))
        if not rounds or first.islower():  # after z comes aa, then bb
            return _ALPHABETS[first][place] * (rounds + 1)
    if first == "一" and 0 < number < 100:
        tens, ones = divmod(number, 10)
        return (_HAN[tens] if tens > 1 else "") + ("十" if tens else "") + _HAN[ones]
    return str(number)


def _roman(number: int) -> str:
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text
