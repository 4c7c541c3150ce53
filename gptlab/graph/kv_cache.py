"""What a function remembers between calls. The letters are those of `forward.py`."""

from gptlab.graph.builder import Builder, Var

CACHE = "kv_cache"


class Cache:
    """All layers share one state, [slabs, K, L, D], since the Neural Engine refuses several.

    A slab is one layer's keys or its values: see `Decoder.slabs_before`. Everything is stored by
    position, so going back to an earlier token needs no undoing.
    """

    def __init__(self, mb: Builder, state: Var, position: Var) -> None:
        self.mb = mb
        self.state = state
        self.position = position
        self.values = mb.read_state(input=state)

    def write(self, new: Var, first: int) -> None:
        """Write this call's [slabs, K, T, D], from the slab `first` on."""
        mb = self.mb
        begin = mb.concat(values=[[first, 0], self.position, [0]], axis=0)
        end = mb.add(x=begin, y=list(new.shape))
        # Without the stride and masks that the torch frontend gives, the state is reported lost.
        masks = dict.fromkeys(["begin_mask", "end_mask", "squeeze_mask"], (False,) * 4)
        window = {"begin": begin, "end": end, "stride": (1,) * 4, **masks}
        updated = mb.slice_update(x=self.values, update=new, **window)
        self.values = mb.coreml_update_state(state=self.state, value=updated)

    def read(self, first: int, count: int = 1) -> Var:
        end = [first + count, *self.values.shape[1:]]
        return self.mb.slice_by_index(x=self.values, begin=[first, 0, 0, 0], end=end)
