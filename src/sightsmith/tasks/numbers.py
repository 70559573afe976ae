"""Reading labels as numbers, in the ways that people write them: "12", "10,4", "1.983,5", "20 g" or "€ 4,50".

What a dot or a comma means can depend on the other labels, so a data set's labels are read together.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sightsmith.support.errors import short_list
from sightsmith.support.formatting import with_unit

_LARGEST_LABEL = 1e15

_LABEL = re.compile(
    r"(?P<sign>[-+]?)(?P<before>\D*?)(?P<number>[-+]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?)(?P<after>.*)"
)
# For each decimal mark, this is a number that is written with it. The other mark may stand between thousands.
_NOTATIONS = {
    ".": re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]*)?([eE][-+]?[0-9]+)?"),
    ",": re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?([eE][-+]?[0-9]+)?"),
}
_THOUSANDS_MARKS = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # Either notation has this form, with different values.
_WHOLE = re.compile(r"[-+]?0*[1-9][0-9]*")  # Zero is left out, since it says nothing of the other numbers' size.

_UNIT_SIGNS = "%‰°℃℉'\"′″"
_UNIT_JOINERS = "/·.-_ "
# The digits that a unit may have: a power, as in m2 and s^-1, or a quantity that it is per, as in g/100 ml.
_DIGITS_IN_UNIT = re.compile(r"(?<=[^\W\d_])(\^?-?[1-3]|⁻)(?![0-9])|(?<=\D/)[0-9]+")


class StoredNumber(str):
    """The text of a label that its source holds as a number, as JSON can. Its dot is surely a decimal point."""

    __slots__ = ()


class Quantity(NamedTuple):
    """A label, divided into its number and its unit."""

    number: str  # as it is written, with its sign
    unit: str  # empty if there is none
    may_be_name: bool  # as "type 7" and "C50.9" may, which begin with a word; "pH7" and "US$ 5" are no names


class UnclearNumber(Exception):
    """A label cannot be read as a number. The message completes "... has the label 'x', "."""


def split_quantity(label: str) -> Quantity | None:
    """Return a label's number and unit, or None if it is not one number with at most a unit."""
    match = _LABEL.fullmatch(label.replace("−", "-"))
    if not match:
        return None
    number = match["sign"] + match["number"]
    if not any(notation.fullmatch(number) for notation in _NOTATIONS.values()):
        return None
    # In "day-3" and "No.5", the mark need not belong to the number.
    if match["before"][-1:].isalpha() and not match["number"][0].isdigit():
        return None

    before, after = (" ".join(match[part].strip("_").split()) for part in ("before", "after"))
    unit = before + after if after.startswith("/") else f"{before} {after}".strip()
    if unit and not _is_unit(unit):
        return None
    has_leading_word = before[:1].isalpha() and before.casefold() != "ph" and not any(map(_is_currency, before))
    may_be_name = has_leading_word and (number.isdecimal() or not match["before"].endswith(" "))
    return Quantity(number, unit, may_be_name)


def split_quantities(labels: Iterable[str]) -> list[Quantity]:
    """Return the number and the unit of each label that has a number."""
    return [quantity for quantity in map(split_quantity, labels) if quantity]


def commonest_unit(quantities: Iterable[Quantity]) -> str:
    """Return the unit that most quantities have, or "" if most have none. Zero needs no unit, and does not count."""
    counts = Counter(quantity.unit for quantity in quantities if quantity.unit or not _is_zero(quantity.number))
    return max(sorted(counts, reverse=True), key=counts.__getitem__, default="")


def same_unit(first: str, second: str) -> bool:
    """Return whether two spellings are of one unit, as m² and m2 are, or day and days. Case counts, as in mW and MW."""
    return _unit_spelling(first) == _unit_spelling(second)


def dots_may_divide_thousands(labels: Collection[str]) -> bool:
    """Return whether labels such as 1.983 stand beside whole numbers, and no other label shows a decimal point."""
    return NumberParser(labels).decimal_mark != "."


def unambiguous_text(value: float) -> str:
    """Return a number as text that is read back as itself beside any other, so that 1.983 becomes "1.9830"."""
    text = f"{value:.15g}"
    return f"{text}0" if _AMBIGUOUS.fullmatch(text) else text


class NumberParser:
    """Reads the labels of one data set as numbers of one unit."""

    def __init__(self, labels: Collection[str], unit: str | None = None, model_unit: str | None = None) -> None:
        """Work out how the labels are written.

        All must be in `unit`, which by default is their commonest. If they are for a model, that has `model_unit`.
        """
        quantities = split_quantities(labels)
        self.unit = commonest_unit(quantities) if unit is None else unit
        self._model_unit = model_unit

        written = split_quantities(label for label in labels if not isinstance(label, StoredNumber))
        numbers = [quantity.number for quantity in written]
        self._ambiguous_numbers = sorted(filter(_AMBIGUOUS.fullmatch, numbers))
        has_whole_numbers = any(_WHOLE.fullmatch(quantity.number) for quantity in quantities)
        proofs = {mark: _written_only_with(mark, numbers) for mark in _NOTATIONS}

        self.decimal_mark: str | None = max(proofs, key=lambda mark: len(proofs[mark]))  # None if it cannot be told
        self._has_thousands_marks = any(_THOUSANDS_MARKS[self.decimal_mark] in n for n in proofs[self.decimal_mark])
        if has_whole_numbers and not any(proofs.values()) and self._ambiguous_numbers:
            self.decimal_mark = None

    def parse(self, label: str) -> float:
        """Return the number in a label, or raise `UnclearNumber`."""
        quantity = split_quantity(label)
        if quantity is None:
            raise UnclearNumber("which is not a plain number; write it as 12 or 0.5.")
        self._check_unit(quantity)

        mark = "." if isinstance(label, StoredNumber) else self._decimal_mark_of(quantity.number)
        value = float(quantity.number.replace(_THOUSANDS_MARKS[mark], "").replace(mark, "."))
        if abs(value) >= _LARGEST_LABEL:
            raise UnclearNumber("which is too large; give the numbers in a larger unit.")
        return value

    def _check_unit(self, quantity: Quantity) -> None:
        """Refuse a unit that is not that of the other labels, or of the model. Data without any is in the model's."""
        if not quantity.unit and _is_zero(quantity.number):
            return
        if not same_unit(quantity.unit, self.unit):
            others = f"are in {self.unit}" if self.unit else "have no unit"
            raise UnclearNumber(f"but the other labels {others}; write all in one unit.")
        if self._model_unit is None or not quantity.unit or same_unit(quantity.unit, self._model_unit):
            return
        if self._model_unit:
            raise UnclearNumber(f"but the model's numbers are in {self._model_unit}; write all in that unit.")
        raise UnclearNumber("but the model's numbers have no unit; write all on their scale, without one.")

    def _decimal_mark_of(self, number: str) -> str:
        """Return the decimal mark by which to read a number, and refuse one that does not fit the others."""
        mark = self.decimal_mark
        if _AMBIGUOUS.fullmatch(number):
            own_mark = "." if "." in number else ","
            if own_mark != mark and not self._has_thousands_marks:
                whole = number.replace(own_mark, "")
                others = [other for other in self._ambiguous_numbers if other != number and own_mark in other]
                as_in_others = f", as in {short_list(others, 2)}" if others else ""
                raise UnclearNumber(
                    f"whose '{own_mark}' may divide thousands or decimals{as_in_others}; write such numbers as {whole} "
                    f"or as {number.replace(own_mark, mark or own_mark)}0, whichever is meant."
                )
        mark = mark or "."
        if not _NOTATIONS[mark].fullmatch(number):
            example = with_unit(f"0{mark}5", self.unit)
            raise UnclearNumber(f"but the other labels are written like {example}; use one decimal mark for all.")
        return mark


def _written_only_with(mark: str, numbers: list[str]) -> list[str]:
    """Return the numbers that make sense only if this is the decimal mark."""
    own, other = _NOTATIONS[mark], _NOTATIONS[_THOUSANDS_MARKS[mark]]
    return [number for number in numbers if own.fullmatch(number) and not other.fullmatch(number)]


def _is_zero(number: str) -> bool:
    return not number.strip("+-0.,")


def _is_unit(text: str) -> bool:
    """Return whether text may be a unit. The "<" of "<5" is none, and nor is the rest of "1½", "3-5" or "1h30"."""
    symbols = _DIGITS_IN_UNIT.sub("", text)
    if not _is_unit_symbol(symbols.removeprefix("/")[:1] or "/"):
        return False
    return all(_is_unit_symbol(char) or char in _UNIT_JOINERS or char in "¹²³" for char in symbols)


def _is_unit_symbol(char: str) -> bool:
    return char.isalpha() or char in _UNIT_SIGNS or _is_currency(char)


def _is_currency(char: str) -> bool:
    return unicodedata.category(char) == "Sc"


def _unit_spelling(unit: str) -> str:
    """Return a unit without its spaces, its superscripts, a final full stop, or the s of a word's plural."""
    spelling = re.sub(r"[\s^]|\.$", "", unicodedata.normalize("NFKC", unit))
    return re.sub(r"(?<=[a-z]{3})s$|(?<=^lb)s$", "", spelling)
