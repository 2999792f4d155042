"""Which rows the race has, and how they are chosen."""

from dataclasses import dataclass
from itertools import product

from race_chores import CHORES
from race_language import LANGUAGE_ROWS
from race_models import MODELS

JOBS = {
    "slice": "slice point",
    "hessian": "Hessian product",
    "subspace": "subspace step",
    "train": "training step",
    "density": "density",
    "trace": "trace",
    "curvature": "curvature map",
    "refine": "`--refine`",
    "llc": "Langevin step",
}
CONDITIONS = {"float64": "float64", "one-thread": "one thread", "python": "from Python"}
PEERS = ["pytorch", "onnxruntime", "jax", "compiled"]

MAIN_MODELS = "mlp,lenet,resnet20,vit"
GROUPS = {
    "main": [MAIN_MODELS],
    "solvers": ["mlp,lenet:density,trace,curvature,refine"],
    "llc": ["mlp,lenet:llc"],
    "python": ["mlp:python", "lenet:slice,hessian:python"],
    "shapes": ["odd-channels,depthwise,conv1d,lstm"],
    "float64": [f"{MAIN_MODELS}:slice:float64", "mlp,lenet:hessian:float64"],
    "one-thread": [f"{MAIN_MODELS}:slice:one-thread", "mlp,lenet:hessian,train:one-thread"],
    "large": ["resnet18-4,distilgpt2-4:slice,hessian"],
    "larger": ["resnet18-64,distilgpt2-64:slice,hessian"],
    "language": list(LANGUAGE_ROWS),
    "chores": list(CHORES),
}


@dataclass(frozen=True)
class Row:
    model: str
    job: str
    conditions: frozenset[str] = frozenset()

    @property
    def title(self) -> str:
        return ", ".join(
            [JOBS[self.job], *(text for key, text in CONDITIONS.items() if key in self.conditions)]
        )

    @property
    def of_peers(self) -> "Row":
        """What the peers run. For a solver that is its products alone, which `--refine` takes in float64."""
        conditions = self.conditions - {"python"} | ({"float64"} if self.job == "refine" else set())
        return Row(
            self.model, self.job if self.job in ("slice", "subspace", "train") else "hessian", conditions
        )

    @property
    def key(self) -> str:
        return ":".join([self.model, self.job, *sorted(self.conditions)])

    @property
    def usual_peers(self) -> list[str]:
        """Compiling takes up to minutes, so the compilers run where they have a chance."""
        if self.model in MAIN_MODELS.split(",") and not self.conditions:
            return PEERS
        if "float64" in self.conditions:
            return ["pytorch", "jax"]
        return PEERS[:2] if MODELS[self.model].samples == 64 or self.model == "depthwise" else PEERS[:3]


def rows_of(text: str) -> list[Row | str]:
    """From a group, a chore, or MODELS[:JOBS][:CONDITION...]."""
    if text in GROUPS:
        return [row for part in GROUPS[text] for row in rows_of(part)]
    if text in CHORES or text in LANGUAGE_ROWS:
        return [text]
    models, *rest = text.split(":")
    jobs = [job for part in rest if part not in CONDITIONS for job in part.split(",")] or list(JOBS)[:4]
    if not set(models.split(",")) <= MODELS.keys() or not set(jobs) <= JOBS.keys():
        raise SystemExit(f"'{text}' names no rows; see --help")
    conditions = frozenset(rest) & CONDITIONS.keys()
    return [Row(model, job, frozenset(conditions)) for model, job in product(models.split(","), jobs)]
