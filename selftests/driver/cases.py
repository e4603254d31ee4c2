# SPDX-License-Identifier: GPL-2.0
"""The fuzzer's cases: making, mutating, shrinking and storing them.

A case is a doorbell mode, a number of workers, whether a second device takes
part, and a list of moves. Each move has a seed of its own, so it does much the
same when others are added or taken away.
"""

import collections
import zlib

MOVES = dict(send=12, receive=6, lists=45, drain=4, datagram=5,
             key_operation=6, message=3, doorbell=6, scribble=2,
             change_state=3, reconnect=7, create=3, destroy=0.7,
             mutated_command=5, register=0.6, unplug=0.15, address=0.5,
             observe=0.2, join=0.5, direct=0.2, partner_restart=0.2)
LENGTH = 500


def _seed(random):
    return random.getrandbits(32)


def _moves(random, count, weights=MOVES.values()):
    return [(name, _seed(random))
            for name in random.choices(list(MOVES), list(weights), k=count)]


def _shape(random):
    return dict(workers=random.choice((1, 1, 2, 4)),
                partner=random.choice((0, 1)))


class Case(collections.namedtuple(
        "Case", "mode rewriter moves chunk start workers partner",
        defaults=(LENGTH, 0, 1, 0))):
    """The fields chunk and start say how far shrinking has got."""

    @classmethod
    def generate(cls, random, mode):
        return cls(mode, _seed(random), _moves(random, LENGTH),
                   **_shape(random))

    @classmethod
    def parse(cls, text):
        fields, moves = {}, []
        for word, *values in filter(None, map(str.split, text.splitlines())):
            if word == "move" and values[0] in MOVES:
                moves.append((values[0], int(values[1])))
            elif word in cls._fields:
                fields[word] = values[0] if word == "mode" else int(values[0])
            else:
                raise ValueError(f"no case has the line {word} {values}")
        return cls(**{"rewriter": None, "moves": moves} | fields)

    def __str__(self):
        lines = [f"{name} {value}" for name, value in self._asdict().items()
                 if name != "moves" and value is not None]
        return "".join(f"{line}\n" for line in lines + [
            f"move {name} {seed}" for name, seed in self.moves])

    def file_name(self):
        return f"{zlib.crc32(str(self).encode()):08x}.case"

    def mutated(self, random, other, mode):
        """Replaces a few stretches: by another case's, or by new moves."""
        moves = list(self.moves)
        for _ in range(random.randint(1, 6)):
            at, count = random.randrange(len(moves) + 1), random.randint(1, 40)
            source = random.randrange(len(other.moves) + 1)
            moves[at:at + random.choice((0, count))] = random.choice((
                other.moves[source:source + count],
                [(name, _seed(random)) for name, _ in moves[at:at + count]],
                _moves(random, count // 4, [1] * len(MOVES)),
                _moves(random, count)))
        return Case(mode, _seed(random), moves[:2 * LENGTH], **_shape(random))

    def shorter(self):
        """Cases to try, in order. Each that fails yields the next ones."""
        if self.rewriter is not None and self.chunk == LENGTH:
            yield self._replace(rewriter=None)
        chunk, start = min(self.chunk, -(-len(self.moves) // 2)), self.start
        while chunk:
            for at in range(start, len(self.moves), chunk):
                yield self._replace(chunk=chunk, start=at, moves=self.moves[
                    :at] + self.moves[at + chunk:])
            chunk, start = chunk // 2, 0
