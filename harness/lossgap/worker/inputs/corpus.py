"""Documents and conversations, cut from the job's text, for Megatron's own datasets to serve."""

import itertools
from dataclasses import dataclass

from lossgap.errors import BadInput
from lossgap.jobs.schema import Data
from lossgap.worker.inputs.hashing import stream
from lossgap.worker.inputs.samples import text_of

# Both are taken out of the text, so that a sample shows where its documents end.
PAD, EOD = 0, 254
NO_LOSS = -100
# Each conversation is padded to this, whatever the layout, so that all layouts get the same packs.
CONVERSATION_MULTIPLE = 4

Document = list[int]
# Each has a `role` and a `content`, which holds one character for each token.
Conversation = list[dict[str, str]]
Pack = list[Conversation]


@dataclass(frozen=True)
class Corpus:
    """What one file holds. `length` is that of a sample."""

    data: Data
    seed: int
    length: int
    file: int = 0
    held_out: bool = False

    def documents(self) -> list[Document]:
        """Some are shorter than a sample and some longer."""
        most = 3 * self.length // 2
        bodies = [self._passage(most, number) for number in range(self.data.documents)]
        if (sum(map(len, bodies)) + len(bodies)) % 2:
            # An even count of tokens leaves the last sample of an even length incomplete.
            bodies[-1].append(bodies[-1][0])
        return [[*body, EOD] for body in bodies]

    def packs(self) -> list[Pack]:
        """Every third is longer than a sample."""
        packs = []
        for number in range(self.data.documents):
            conversations = (self._conversation(number, each) for each in itertools.count())
            pack = list(itertools.islice(conversations, 1 + number % 3))
            while number % 3 == 2 and sum(len(tokenize(each)[0]) for each in pack) <= self.length:
                pack.append(next(conversations))
            packs.append(pack)
        return packs

    def _conversation(self, *place: int) -> Conversation:
        longest = {"system": 1, "user": self.length // 8 + 1, "assistant": self.length // 2 + 1}
        return [
            {"role": role, "content": "".join(map(chr, self._passage(most, *place, turn)))}
            for turn, (role, most) in enumerate(longest.items())
        ]

    def _passage(self, most: int, *place: int) -> list[int]:
        text = text_of(self.data.text, held_out=self.held_out)
        if len(text) <= most:
            raise BadInput(f"{self.data.text}: it is too short for documents of {most} tokens")
        start = stream("passage", self.seed, self.file, *place) % (len(text) - most)
        size = 1 + stream("passage length", self.seed, self.file, *place) % most
        return [1 if t in (PAD, EOD) else t for t in text[start : start + size].tolist()]


def tokenize(conversation: Conversation) -> tuple[list[int], list[int]]:
    """The tokens, and the same with all but the assistant's left out of the loss."""
    said = [(ord(char), turn["role"]) for turn in conversation for char in turn["content"]]
    targets = [token if role == "assistant" else NO_LOSS for token, role in said]
    return [*(token for token, _ in said), EOD], [*targets, EOD]
