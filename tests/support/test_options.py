"""One declaration gives the Python argument, its check, the flag, the help and the stored form."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest

import sightsmith
from sightsmith import SightsmithError
from sightsmith.support import schema
from sightsmith.support.errors import WrongArgument
from sightsmith.support.options import OfferOnly, Option, Options, between, options_by_parameter, public_function
from sightsmith.support.quantities import parse_share
from sightsmith.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class Brewing(Options):
    """A class of options with a check, a parser and a choice."""

    cups: Annotated[int, Option("Cups to make.", check=between(1, 4))] = 2
    milk: Annotated[float | None, Option("Its share.", parse=parse_share)] = None
    leaf: Annotated[Literal["black", "green"], Option("The tea.")] = "black"


@public_function
def brew(pot: Annotated[str, Option("Where.")], *, brewing: Brewing) -> Brewing:
    """Make tea."""
    return brewing


def test_a_class_of_options_becomes_keywords_with_help():
    assert list(inspect.signature(brew).parameters) == ["pot", "cups", "milk", "leaf"]
    assert "cups: Cups to make. Default: 2." in brew.__doc__
    brewing = brew("pot", cups=3.0, milk="5%", leaf=None)
    assert (brewing, brewing.explicit_names) == (Brewing(cups=3, milk=0.05), ("cups", "milk"))
    assert (
        brewing.non_default_values() == {"cups": 3, "milk": 0.05}
        and schema.parse(Brewing, brewing.non_default_values(), "") == brewing
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cups": 5}, "--cups must be from 1 to 4, not 5"),
        ({"cups": "two"}, "'cups' takes a number"),
        ({"cups": 1.5}, "'cups' should be a valid integer"),
        ({"milk": "some"}, "--milk takes a share"),
        ({"leaf": "mint"}, "--leaf takes black or green, not 'mint'"),
        ({"cup": 1}, "did you mean 'cups'"),
    ],
)
def test_a_mistake_names_the_option(given, message):
    with pytest.raises(SightsmithError, match=message):
        brew("pot", **given)


def test_a_function_can_offer_some_options_of_a_class():
    @public_function
    def pour(*, brewing: Annotated[Brewing, OfferOnly("cups")]) -> Brewing:
        return brewing

    assert list(inspect.signature(pour).parameters) == ["cups"] and pour(cups=1) == Brewing(cups=1)


def test_every_option_of_train_is_a_flag_with_its_help(cli):
    help_text = " ".join(cli("train", "--help")[1].split())
    keywords = inspect.signature(sightsmith.train).parameters
    for option in TrainConfig.declarations().values():
        if option.name not in ("custom_loss", "videos", "val", "fold"):
            assert option.name in keywords
            assert f"{option.flag} " in help_text
            assert option.help[:25] in help_text


@public_function
def stir(*, gently: Annotated[bool, Option("Without spilling.")] = False) -> bool:
    """Stir the tea."""
    return gently


@pytest.mark.parametrize(
    ("given", "meant"),
    [(True, True), (False, False), (np.True_, True), (np.False_, False), (1, True), (0, False), (None, False)],
)
def test_a_switch_takes_what_plainly_means_true_or_false(given, meant):
    assert stir(gently=given) is meant


@pytest.mark.parametrize("given", ["false", "true", "", "0", 2, 0.5, [False], np.array([True, False])])
def test_a_switch_refuses_anything_else(given):
    with pytest.raises(WrongArgument, match="'gently' takes True or False"):
        stir(gently=given)


def test_no_switch_of_a_public_function_takes_text():
    functions = [getattr(sightsmith, name) for name in sightsmith.__all__]
    switches = []
    for function in filter(inspect.isfunction, functions):
        for group in options_by_parameter(inspect.unwrap(function)).values():
            switches += [option for option in group if option.value_type in (bool, bool | None)]
    assert {"overwrite", "flip", "int8", "link"} <= {switch.name for switch in switches}
    for switch in switches:
        with pytest.raises(WrongArgument):
            switch.parse("false", "train")


def test_train_refuses_overwrite_as_text(colours, tmp_path):
    with pytest.raises(WrongArgument, match="'overwrite' takes True or False, not a value of type str"):
        sightsmith.train(colours, tmp_path, overwrite="false")
