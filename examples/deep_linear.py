"""Does the local learning coefficient count what a deep linear network has learnt?

From small weights, such a network learns its target's singular values one at a time, and rests near a saddle
in between (Saxe et al. 2014). This follows the coefficient through one run. It needs NumPy.
"""

import numpy as np
from experiment import Experiment, print_heading, print_row

SINGULAR_VALUES = np.array([2, 1, 0.5, 0, 0], np.float32)
NETWORK = "mlp:5-5-5-5 --activation linear"
RECIPE = "--optimizer gd --lr 0.2 --batch-size 0 --epochs 3600 --checkpoint-every 200"
# A plateau is not quite a minimum. A strong localization keeps the chains on it all the same.
CHAINS = "--nbeta 30000 --localization 10000 --draws 300"

experiment = Experiment("deep-linear", __doc__)
data, start, checkpoints = (experiment.folder / name for name in ("data.npz", "start.npz", "checkpoints"))
identity = np.eye(5, dtype=np.float32)
if not data.exists():
    weights = {f"fc{layer}.weight": 0.01 * identity for layer in (1, 2, 3)}
    np.savez(
        start, allow_pickle=False, **weights, **{f"fc{layer}.bias": 0 * identity[0] for layer in (1, 2, 3)}
    )
    # These ten inputs have the mean 0 and the covariance I.
    inputs = 5**0.5 * np.concatenate([identity, -identity])
    np.savez(data, inputs=inputs, targets=inputs * SINGULAR_VALUES)

experiment.run(
    "model", f"train {NETWORK} {RECIPE} --data", data, "--weights", start, "--checkpoints", checkpoints
)
series = experiment.run("llc", f"llc {CHAINS} --data", data, "--trajectory", checkpoints, statuses=(0, 3))

# The loss of a network that has learnt the first r singular values and no more.
plateaus = np.array([np.sum(SINGULAR_VALUES[rank:] ** 2) / 5 for rank in range(4)])
print_heading("step", "loss", "rank", "half the dimension of such maps", "llc")
for step, loss, llc, error, converged in zip(
    *(series[key] for key in ("step", "loss", "llc", "llc_error", "converged")), strict=True
):
    rank = int(np.argmin(np.abs(plateaus - loss)))
    # A 5 x 5 matrix of rank r has r (10 - r) degrees of freedom, and the bias has 5.
    print_row(
        step,
        f"{loss:.3f}",
        rank,
        (rank * (10 - rank) + 5) / 2,
        f"{llc:.2f} ± {error:.2f}" if converged else "not converged",
    )
print(f"\nTo see it: {experiment.program} plot {experiment.file('llc')} -o llc.html")
