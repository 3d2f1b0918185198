"""A folded plan: the way that a model writes one under the strict schema.

There every field is required and no object is open. So an object keeps its other fields in a list, `_more`, and leaves
one out by not listing it. No `null` stands for "left out", and so a plan can be unfolded without knowing the tools.
"""

from planward.contracts.errors import Location, quoted, spell
from planward.contracts.values import Json, encode

MORE = "_more"
NAME, VALUE = "name", "value"  # of an item that holds a field whose name the model has chosen


def is_folded(plan: object) -> bool:
    """By its top level, where no other plan may have the field. So in other plans `_more` is only data."""
    return isinstance(plan, dict) and MORE in plan


def unfold(value: Json, at: Location = ()) -> Json:
    if isinstance(value, list):
        return [unfold(item, (*at, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    fields = [(name, item) for name, item in value.items() if name != MORE]
    if not isinstance(more := value.get(MORE, []), list) or not all(isinstance(item, dict) for item in more):
        raise ValueError(f"{spell((*at, MORE))} must be a list of objects.")
    for item in more:
        is_named = item.keys() == {NAME, VALUE} and isinstance(item[NAME], str)
        fields += [(item[NAME], item[VALUE])] if is_named else item.items()
    unfolded: dict[str, Json] = {}
    for name, folded in fields:
        item = unfold(folded, (*at, name))
        if name in unfolded and encode(unfolded[name], sort_keys=True) != encode(item, sort_keys=True):
            raise ValueError(f"{spell(at) or 'The plan'} gives {quoted(name)} two values. Keep one.")
        unfolded[name] = item
    return unfolded
