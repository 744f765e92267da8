"""Who learns what, in short. SECURITY.md has the full statements, and this must say no more than it does."""

from typing import Literal, NamedTuple, TypeAlias

from secinfer.backends.base import Backend
from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.mpc.backend import MpcBackend
from secinfer.backends.mpc.quad.backend import Quad
from secinfer.backends.tabula.backend import Tabula
from secinfer.frontend.signature import Signature
from secinfer.plan.program import Argmax, Plan

Hosting: TypeAlias = Literal["one machine", "cluster", "separate owners"]

_NOTHING = "nothing more"
_NO_COLLUSION = "No two servers collude, nor a server with the client."


class Disclosure(NamedTuple):
    learns: dict[str, str]  # by party
    provided: str
    hides_weights: bool  # from whoever computes
    withstands: str  # in a few words


def disclose(
    backend: Backend, signature: Signature, plan: Plan, hosting: Hosting, *, deferred: bool
) -> Disclosure:
    picks = any(isinstance(step, Argmax) for step in plan.steps)
    only_classes = picks and not any(slot.dtype.is_floating_point for slot in signature.results.slots)
    result = f"{'the classes, not their scores,' if only_classes else 'the outputs'} and a range bit a sample"
    found = _of_protocol(backend, result, separate_owners=hosting == "separate owners")
    source = "your private inputs, since no calibration was given" if deferred else "the calibration data"
    learns = {
        "everyone": "the architecture, its constants, shapes and batch size; and the scales and bit widths, "
        f"which show the rough magnitudes of the weights and of {source}",
        **found.learns,
    }
    if hosting == "one machine":
        learns["this machine"] = "everything, since all parties run on it; only a deployment keeps them apart"
    else:
        learns["everyone"] += "; also the layers' names and source lines, and who calls when"
    return found._replace(learns=learns)


def _of_protocol(backend: Backend, result: str, *, separate_owners: bool) -> Disclosure:
    queries = f"{result}; enough such queries can extract the model"
    match backend:
        case MpcBackend():
            secret = backend.weights == "secret"
            learns = {"client": queries, "each server": _NOTHING if secret else "the weights"}
            if isinstance(backend, Quad):
                provided = f"At most one server, or else the client, cheats. {_NO_COLLUSION}"
                return Disclosure(learns, provided, secret, "one cheating party")
            provided = f"All three servers and the client follow the protocol. {_NO_COLLUSION}"
            return Disclosure(learns, provided, secret, "one curious server")
        case Garbled():
            learns = {"client": f"{result}; as the garbler, it holds the weights"}
            if separate_owners:
                learns = {
                    "garbler": "the weights, and the parts of owners that set trusts_garbler",
                    "result's owner": f"{result}, which are queries on the weights and on all the parts",
                    "other owners": _NOTHING,
                }
            provided = "The garbler is honest, and does not collude with the evaluator, which may cheat."
            return Disclosure({**learns, "evaluator": "the weights"}, provided, False, "a cheating evaluator")
        case Tabula():
            learns = {"client": queries, "server": f"{_NOTHING}; it holds the weights"}
            provided = "Both parties follow the protocol. A client that does not can extract the weights."
            if backend.preprocessing == "joint":
                return Disclosure(learns, provided, True, "a curious party")
            learns["dealer"] = "every mask: with the client it learns the weights, with the server the input"
            provided += " The dealer is honest, colludes with neither, and cannot see their link."
            return Disclosure(learns, provided, True, "a curious party; trusts a dealer")
    unknown = "whatever the backend's own documentation says"
    return Disclosure({"each party": unknown}, "Its own assumptions hold.", False, "unknown")
