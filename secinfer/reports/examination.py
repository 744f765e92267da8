"""One pass over the data, of which only sums are kept."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from secinfer.batches import Batch
from secinfer.display.progress import Job, progress
from secinfer.frontend.signature import Signature
from secinfer.plan.program import Argmax
from secinfer.reports.error import Error, rank
from secinfer.reports.labels import find_labels, judged_output
from secinfer.reports.probe import Book, Findings, Probe
from secinfer.reports.scores import Scorer

if TYPE_CHECKING:
    from secinfer.module import Plans, Program

NO_SAMPLE = "The data holds no sample. A generator is empty once it has been read."
_MOST_LISTED = 100


class Examination:
    """`turn` guards the plans. It is not held while the data is read, which runs the user's code."""

    def __init__(self, plans: "Plans", turn: AbstractContextManager[Any] | None = None) -> None:
        self.plans, self.turn, self.scorer = plans, turn or nullcontext(), Scorer()
        self.book: Book = defaultdict(Findings)
        self.samples = 0
        self.first_out_of_range: list[int] = []
        self.not_finite = 0  # samples with NaN or infinity in an input or a float output
        self._errors: defaultdict[int, Error] = defaultdict(Error)
        self._names = plans.parameters.positional
        self._probe: Probe | None = None
        self._largest: tuple[Signature, Program] | None = None

    @property
    def largest(self) -> tuple[Signature, "Program"]:
        """The largest shape in the data or, with no data, the one that `prepare` would serve."""
        if self._largest:
            return self._largest
        with self.turn:
            shape, program = self.plans.latest()
        return shape.signature, program

    @property
    def error(self) -> float | None:
        """The worst output's."""
        errors = (error.value for error in self._errors.values())
        return max((error for error in errors if error is not None), key=rank, default=None)

    @property
    def out_of_range(self) -> dict[str, int]:
        """How many samples first left a range in each layer, the most first."""
        counts = Counter[str]()
        for name, findings in self.book.items():
            counts[name.layer] += findings.out_of_range
        return dict((+counts).most_common())

    def add(self, batch: Batch, job: Job) -> None:
        signature, inputs, program = self.plans.match(batch.call, secure=False)
        if program is None:
            return
        if self._probe is None or self._probe.program is not program:
            self._probe = Probe(signature, program, self.book, self._errors)
            if self._largest is None or _size(program) >= _size(self._largest[1]):
                self._largest = signature, program
        position, _ = judged_output(signature)
        slot, count, most = signature.results.slots[position], len(inputs[0]), program.simulator.piece
        named = dict(zip(self._names, batch.call.args, strict=False)) | batch.call.kwargs
        last = program.plan.steps[program.plan.outputs[position]]
        classes = int(last.labels.max()) + 1 if isinstance(last, Argmax) else None
        labels = find_labels(batch, slot, count, named.get("input_ids"), classes)
        for start in range(0, count, most):
            rows = slice(start, start + most)
            piece = [x[rows] for x in inputs]
            outputs, expected, left = self._probe.run(piece, seed=self.samples)
            part = labels._replace(values=labels.values[rows]) if labels else None
            self.scorer.add(slot, outputs[position], expected[position] if expected else None, ~left, part)
            floats = [*(x[left] for x in piece), *(expected or ())]
            self.not_finite += max(int((~x.isfinite().all(1)).sum()) for x in floats)
            room = _MOST_LISTED - len(self.first_out_of_range)
            self.first_out_of_range += (self.samples + left.nonzero().flatten()[:room]).tolist()
            self.samples += len(left)
            job.advance(len(left))


def examine(batches: Iterable[Batch], examinations: Collection[Examination], samples: int | None) -> None:
    """`samples` is how many there are, if that is known."""
    with progress("Examining the data", samples and samples * len(examinations)) as job:
        for batch in batches:
            for examination in examinations:
                with examination.turn:
                    examination.add(batch, job)
    if not all(examination.samples for examination in examinations):
        raise ValueError(NO_SAMPLE)


def _size(program: "Program") -> int:
    return sum(step.size for step in program.plan.inputs)
