"""Each field's layouts, units, formulas, baselines, products, report section and paper. Importing it loads none."""

import re

from undermap.core.errors import InputError, require_choice
from undermap.options import TableOptions
from undermap.properties.base import Property
from undermap.properties.soc import SoilCarbon
from undermap.properties.temperature import Temperature
from undermap.properties.vs30 import Vs30

PROPERTIES: dict[str, Property] = {str(each.name): each for each in (SoilCarbon(), Vs30(), Temperature())}


def property_named(name: str | None) -> Property:
    if name is None:
        return Property()
    require_choice("--property", name, PROPERTIES)
    return PROPERTIES[name]


def property_for(options: TableOptions) -> Property:
    """That of ``--property``, once the other options are known to suit it."""
    chosen = property_named(options.property)
    for each in PROPERTIES.values():
        each.check(options, is_chosen=each is chosen)
    if options.interval is not None and not chosen.has_horizons:
        raise InputError(f"--interval is for soil horizons, and does not go with --property {chosen.name}.")
    return chosen


def require_paper(chosen: Property) -> None:
    published = [each.name for each in PROPERTIES.values() if type(each).paper is not Property.paper]
    if chosen.name not in published:
        raise InputError(
            f"--protocol paper needs {' or '.join(f'--property {name}' for name in published)}. "
            "The analyses of the soil carbon paper are in 'undermap explain'."
        )


def property_with_format(given: str) -> tuple[Property, str]:
    """The one that writes this ``--format``, and the format's proper name."""
    owners = {name: each for each in PROPERTIES.values() for name in each.formats}
    for name, owner in owners.items():
        if re.fullmatch(owner.formats[name], re.sub("[^a-z0-9]", "", given.lower())):
            return owner, name
    raise InputError(f"--format cannot be {given!r}. Choose one of: {', '.join(owners)}.")
